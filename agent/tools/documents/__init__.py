"""PDF, Word, Excel, PowerPoint and video, for `read`, `fetch` and `--attach`."""
