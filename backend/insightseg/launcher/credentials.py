"""What Label Studio must send to a backend that has a password."""

from insightseg.label_studio.wiring import Credentials
from insightseg.service.settings import ServiceSettings
from insightseg.web.auth import SECRET_HEADER, webhook_secret


def backend_credentials() -> Credentials | None:
    if (secret := ServiceSettings.load().password) is None:
        return None
    password = secret.get_secret_value()
    return Credentials(password, {SECRET_HEADER: webhook_secret(password)})
