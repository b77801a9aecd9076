"""The AWS client: credentials, and calls through boto3."""

from resources.clients.aws.service import Service
from resources.clients.aws.session import Aws

__all__ = ["Aws", "Service"]
