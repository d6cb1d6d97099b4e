"""The watcher, the store and the queue. Nothing here knows of handlers."""
