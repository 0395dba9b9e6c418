"""What a run has only once, however many workers: its edits, store, notifications and page."""
