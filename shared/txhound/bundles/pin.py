"""Names a bundle so that one edited under the same version cannot pass for it."""

import hashlib
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct

from txhound.bundles.manifest import Manifest, Version

Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]


class Pin(Struct, frozen=True):
    version: Version
    digest: Digest | None = None
    """Of the manifest, which holds the other files' checksums. Older messages have none."""

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        content = msgspec.json.encode(manifest, order="sorted")
        return cls(manifest.version, hashlib.sha256(content).hexdigest())

    def fits(self, manifest: Manifest) -> bool:
        return self.version == manifest.version and self.digest in (None, self.of(manifest).digest)
