"""How `read_<key>` decodes a file."""

import pytest
from django.core.files.base import ContentFile

from tests.factories import ArticleFactory
from tests.helpers import get_error_text


@pytest.fixture
def read_file(register_source, mcp_client, user, settings):
    storage = {"BACKEND": "django.core.files.storage.InMemoryStorage"}
    settings.STORAGES = settings.STORAGES | {"default": storage}

    def read_file(name, data, **attributes):
        register_source(file="attachment", text=None, search_fields=["title"], **attributes)
        article = ArticleFactory(owner=user, attachment=ContentFile(data, name))
        return mcp_client.call_tool("read_articles", {"uri": f"news://articles/{article.pk}"})

    return read_file


@pytest.mark.parametrize(
    ("text", "encoding", "attributes"),
    [
        ("saw,£12.50", "cp1252", {}),
        ("Hélène", "cp1252", {}),
        ("Łódź", "cp1250", {"legacy_encoding": "cp1250"}),
        ("東京の天気", "shift_jis", {"legacy_encoding": "shift_jis"}),
    ],
)
def test_legacy_encoding_is_used_with_a_notice(read_file, text, encoding, attributes):
    content, notice = read_file("a.csv", text.encode(encoding), **attributes)["content"]
    assert content["text"] == text
    assert f"was read as {encoding}" in notice["text"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["a.txt", "a.log", "README"])
@pytest.mark.parametrize("text", ["Hélène, £1", "plain"])
def test_unicode_file_is_text_without_a_notice(read_file, name, encoding, text):
    assert read_file(name, text.encode(encoding))["content"] == [{"type": "text", "text": text}]


def test_undecodable_text_file_names_the_option(read_file):
    assert "`legacy_encoding`" in get_error_text(read_file("a.txt", b"price \x81\x8d list"))


@pytest.mark.parametrize("data", [bytes(range(256)), b"\x89PNG\r\n\x1a\n", b"price \x81\x8d list"])
def test_binary_file_without_extension_is_embedded(read_file, data):
    assert read_file("blob", data)["content"][0]["type"] == "resource"
