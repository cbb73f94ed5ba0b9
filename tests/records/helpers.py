from uuid import uuid4

from django.core.checks import run_checks

from mcp_pagination.testing import Client
from tests.helpers import get_error_text, get_structured_content


class RecordClient(Client):
    """Calls the record tools. A model is a class or a name."""

    def call(self, tool, model=None, **arguments):
        return get_structured_content(self.call_tool(tool, _add_model(model, arguments)))

    def get_error(self, tool, model=None, **arguments):
        return get_error_text(self.call_tool(tool, _add_model(model, arguments)))

    def search(self, model, **arguments):
        """Returns the rows of all pages, each as a dict."""
        pages = self.pages("tool:search_records", **_add_model(model, arguments))
        return [
            dict(zip(page["columns"], row, strict=True)) for page in pages for row in page["items"]
        ]

    def search_names(self, model, **arguments):
        return [row["name"] for row in self.search(model, fields=["name"], **arguments)]

    def summarize(self, model, **arguments):
        return self.list_all("tool:summarize_records", **_add_model(model, arguments))

    def read(self, model, record_id):
        return self.call("read_records", model, ids=[record_id])["items"][0]

    def create(self, model, *records, **arguments):
        return self.call(
            "create_records", model, records=records, idempotency_key=uuid4().hex, **arguments
        )

    def update(self, model, values_by_id, **arguments):
        return self.call("update_records", model, records=build_records(values_by_id), **arguments)

    def get_update_error(self, model, values_by_id, **arguments):
        return self.get_error(
            "update_records", model, records=build_records(values_by_id), **arguments
        )

    def undo(self, result):
        return self.call("undo_changes", change_id=result["changeId"])

    def get_undo_error(self, result):
        return self.get_error("undo_changes", change_id=result["changeId"])

    def get_model_names(self):
        return [item["model"] for item in self.list_all("tool:list_models")]

    def get_tool_names(self):
        return {tool["name"] for tool in self.list_all("tools/list")}


def build_records(values_by_id):
    return [{"id": record_id, "values": values} for record_id, values in values_by_id.items()]


def _add_model(model, arguments):
    name = model._meta.label if isinstance(model, type) else model
    return arguments | {"model": name} if name else arguments


def get_check_messages():
    return {(message.id[-4:], message.msg) for message in run_checks(tags=["mcp_pagination"])}
