"""Kopf's settings that tune machinery which Trimtab does not have.

An operator may read and set them under either profile. They have no effect, so setting one warns.
"""

from trimtab import settings
from trimtab.settings import accept_without_effect


def accept_idle_settings() -> None:
    accept_without_effect(
        settings.BackgroundSettings,
        cancellation_polling=60,
        instant_exit_timeout=None,
        instant_exit_zero_time_cycles=10,
    )
    accept_without_effect(settings.NetworkingSettings, enforce_retry_after=True, trust_env=True)
    accept_without_effect(settings.PersistenceSettings, consistency_timeout=5)
    accept_without_effect(settings.PostingSettings, worker_limit=None, idle_timeout=1)
    accept_without_effect(settings.ProcessSettings, ultimate_exiting_timeout=600)
    accept_without_effect(
        settings.QueueingSettings, batch_window=0.1, idle_timeout=5, exit_timeout=2, error_delays=()
    )
    accept_without_effect(settings.WatchingSettings, initial_streaming=False)
