"""Where models run."""

from enum import StrEnum

VRAM_MEGABYTES = 512


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"
