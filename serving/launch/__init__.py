"""Starting and stopping SGLang on this machine."""
