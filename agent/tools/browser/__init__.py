"""The `browser` tool: Chromium in the sandbox, driven by Playwright."""
