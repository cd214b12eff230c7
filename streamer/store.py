"""The state folder's pool."""

from streamer.crm.pool import Pool
from streamer.pool_file import load_pool
from streamer.settings import Settings


def current_pool(settings: Settings) -> Pool:
    return load_pool(settings.pool)
