"""The clock, alarms, the queue, workers and threads. Nothing here knows of handlers."""
