"""The AWS client: credentials, and calls through botocore."""

from resources.clients.aws.service import Service
from resources.clients.aws.session import Aws

__all__ = ["Aws", "Service"]
