"""Authenticated encryption under keys derived from the project's secret keys."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from django.conf import settings
from django.utils.crypto import salted_hmac


@lru_cache(maxsize=16)
def _create_cipher(secret: str | bytes) -> AESSIV:
    # AES-SIV needs no nonce, which keeps tokens short. It takes a double-length key.
    return AESSIV(salted_hmac("mcp_pagination.sealing", "key", secret, algorithm="sha512").digest())


def _iter_ciphers() -> Iterator[AESSIV]:
    return map(_create_cipher, (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS))


def encrypt(prefix: str, plaintext: bytes, scope: bytes) -> bytes:
    """Return ciphertext that decrypts only with the same `prefix` and `scope`."""
    return next(_iter_ciphers()).encrypt(plaintext, [prefix.encode(), scope])


def decrypt(prefix: str, ciphertext: bytes, scope: bytes) -> bytes | None:
    """Return the plaintext, or None if none of the project's secret keys decrypts `ciphertext`."""
    for cipher in _iter_ciphers() if len(ciphertext) > 16 else ():
        with suppress(InvalidTag):
            return cipher.decrypt(ciphertext, [prefix.encode(), scope])
    return None


def encrypt_token(prefix: str, plaintext: bytes, scope: bytes) -> str:
    """Return a URL-safe token that decrypts only with the same `prefix` and `scope`."""
    return _encode_base64url(prefix, encrypt(prefix, plaintext, scope))


def decrypt_token(prefix: str, token: str, scope: bytes) -> bytes | None:
    try:
        ciphertext = base64.b64decode(token[len(prefix) :], b"-_", padded=False, ignorechars=b"")
    except ValueError:
        return None
    # The comparison covers the prefix, and the unused bits of the last character.
    return (
        decrypt(prefix, ciphertext, scope)
        if _encode_base64url(prefix, ciphertext) == token
        else None
    )


def _encode_base64url(prefix: str, ciphertext: bytes) -> str:
    return prefix + base64.urlsafe_b64encode(ciphertext, padded=False).decode()
