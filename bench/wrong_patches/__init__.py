"""Wrong patches that please a test command, to be refused or flagged by `fix`."""
