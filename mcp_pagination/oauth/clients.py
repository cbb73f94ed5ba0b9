"""Which OAuth clients may have a token without a user's consent."""

from django.db.models.signals import pre_save
from django.dispatch import receiver
from oauth2_provider.models import (
    AbstractAccessToken,
    AbstractApplication,
    get_access_token_model,
    get_application_model,
    get_refresh_token_model,
)


def is_self_registered(client: AbstractApplication) -> bool:
    """Return whether `client` came from dynamic registration or from a metadata document."""
    return getattr(client, "registration_source", "manual") != "manual"


def _is_untrusted(client: AbstractApplication) -> bool:
    """Return whether `client` is self-registered, or was created by a non-staff user."""
    has_non_staff_owner = client.user is not None and not getattr(client.user, "is_staff", False)
    return is_self_registered(client) or has_non_staff_owner


def has_consent(token: AbstractAccessToken) -> bool:
    """Return whether a user consented to `token`, or staff created its client."""
    client = token.application
    if client is None or not _is_untrusted(client):
        return True
    consent_grant_types = (
        client.GRANT_AUTHORIZATION_CODE,
        client.GRANT_DEVICE_CODE,
        client.GRANT_OPENID_HYBRID,
    )
    return token.user_id is not None and client.authorization_grant_type in consent_grant_types


@receiver(pre_save, sender=get_application_model())
def _revoke_tokens_on_grant_type_change(
    sender: type[AbstractApplication], instance: AbstractApplication, using: str, **kwargs: object
) -> None:
    """A token does not record its grant type, so it must not outlive a change of the client's."""
    stored_client = sender._default_manager.using(using).filter(pk=instance.pk).first()
    is_changed = (
        stored_client
        and stored_client.authorization_grant_type != instance.authorization_grant_type
    )
    if is_changed and _is_untrusted(stored_client):
        get_refresh_token_model().objects.using(using).filter(application=stored_client).delete()
        # Keep the toolkit's registration management token, which has no resource.
        tokens = get_access_token_model().objects.using(using).filter(application=stored_client)
        tokens.filter(
            pk__in=[token.pk for token in tokens if getattr(token, "resource", 1)]
        ).delete()
