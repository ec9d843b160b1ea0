"""The wallet models: how each is fitted and exported."""
