"""Who PatternOps is to S3 and to Amazon's other services, and whom it trusts."""

from typing import Any

import botocore.session
from botocore import exceptions
from botocore.loaders import create_loader

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.toolkit.storage.options import S3Options

OF_THE_NETWORK = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.CredentialRetrievalError,
)
_API_DESCRIPTIONS = create_loader()  # Shared, since each session would parse them anew.


def open_session(options: S3Options, site: Site, under: str = "") -> Any:
    """Open a botocore session. `under` is what stands before the options' keys in the profile."""
    session = botocore.session.get_session()
    session.register_component("data_loader", _API_DESCRIPTIONS)
    if options.access_key:
        session.set_credentials(options.access_key, options.secret_key, options.session_token)
    if options.ca_file:
        if not (ca_file := site.folder(options.ca_file)).is_file():
            raise TerminalError(f"there is no file {ca_file}; fix `{under}ca_file`")
        session.set_config_variable("ca_bundle", str(ca_file))
    return session
