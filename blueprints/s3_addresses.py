"""The ways to write where an object is in S3."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_VERSION = r"(?:\?versionId=(?P<version>[^&]+))?"
_HOST = r"s3(?:[.-][a-z0-9.-]+)?\.amazonaws\.(?:com|com\.cn|eu)"
_BUCKET = r"(?P<bucket>[\w.-]+)"
_FORMS = [
    re.compile(rf"s3://{_BUCKET}/(?P<key>.+?){_VERSION}"),
    re.compile(rf"https://{_BUCKET}\.{_HOST}/(?P<key>[^?]+){_VERSION}"),
    re.compile(rf"https://{_HOST}/{_BUCKET}/(?P<key>[^?]+){_VERSION}"),
]


class S3Object(NamedTuple):
    bucket: str
    key: str
    version: str = ""

    @property
    def request(self) -> dict[str, str]:
        """As GetObject takes it."""
        version = {"VersionId": self.version} if self.version else {}
        return {"Bucket": self.bucket, "Key": self.key, **version}


def is_address(text: str) -> bool:
    """Whether it is a URL of any kind, and so no path."""
    return re.match(r"[A-Za-z][A-Za-z0-9]+://", text) is not None


def s3_object(address: str) -> S3Object | None:
    """None unless it is `s3://`, or `https://` with the bucket in S3's host or in the path."""
    found = next(filter(None, (form.fullmatch(address) for form in _FORMS)), None)
    if not found:
        return None
    key = found["key"] if address.startswith("s3:") else unquote(found["key"])
    return S3Object(found["bucket"], key, unquote(found["version"] or ""))
