"""What the two programs share: the faults that hold their handlers up until the upgrade."""

import os
import time

import trimtab

IS_BEFORE_UPGRADE = "BEFORE_UPGRADE" in os.environ
HOUR = 3600

if IS_BEFORE_UPGRADE:
    # Ten years back, so that retries wait during the recording, and are due whenever a test runs.
    real_time = time.time
    time.time = lambda: real_time() - 10 * 365 * 24 * HOUR


def misbehave(how, retry):
    """A handler that retries makes two attempts at once, and then waits."""
    if IS_BEFORE_UPGRADE and how == "retrying":
        raise trimtab.TemporaryError("no server yet", delay=HOUR if retry else 0)
    if IS_BEFORE_UPGRADE and how == "pending":
        raise trimtab.Pending("no quota yet", delay=HOUR)
    if IS_BEFORE_UPGRADE and how == "failed":
        raise trimtab.PermanentError("no such size")


def configure(settings):
    settings.election.namespace = "released"
    settings.election.retry_period = 0.5
