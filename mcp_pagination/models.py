"""The app's models: policies, switches, tokens, usage, the call log, and pagination state."""

from datetime import timedelta
from typing import Any, ClassVar, NamedTuple, Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils.translation import gettext_lazy as _

MIN_CHUNK_BYTES = 4_000
"""A smaller `StoredChunk` counts as this much, so that the quota also limits the row count."""


class Range(NamedTuple):
    """The values that a policy field may take, with both ends included."""

    low: Any
    high: Any

    def contains(self, value: Any) -> bool:
        return type(value) is type(self.low) and self.clamp(value) == value

    def clamp(self, value: Any) -> Any:
        return min(max(value, self.low), self.high)


RANGES = {
    "page_size": Range(1, 10_000),
    "max_page_bytes": Range(100, 64 * 1024 * 1024),
    "cursor_lifetime": Range(timedelta(seconds=1), timedelta(days=30)),
    "delta_lifetime": Range(timedelta(seconds=1), timedelta(days=30)),
    "cache_ttl": Range(timedelta(0), timedelta(days=1)),
    "time_limit": Range(timedelta(milliseconds=100), timedelta(hours=1)),
}


def _build_range_validators(name: str) -> list[Any]:
    return [MinValueValidator(RANGES[name].low), MaxValueValidator(RANGES[name].high)]


class OnExpired(models.TextChoices):
    """How a list handles an expired cursor."""

    REJECT = "reject", _("Reject it")
    RESUME = "resume", _("Resume, and log it")
    RESTART = "restart", _("Restart at page one")


class ListPolicy(models.Model):
    """An operator's overrides for one list of one server. A blank field means the default.

    `server` is the server's name. `list_name` is a method such as "resources/list", or
    "tool:NAME" for a paged tool. Saving a row takes effect on every worker within a second.
    Setting `revoked_at` makes the list's outstanding cursors stale.
    """

    OVERRIDABLE_FIELDS: ClassVar = (
        "page_size",
        "max_page_bytes",
        "cursor_lifetime",
        "on_expired",
        "cache_ttl",
        "time_limit",
        "delta_lifetime",
    )

    server = models.CharField(_("server"), max_length=64, default="default")
    list_name = models.CharField(_("list"), max_length=100)
    page_size = models.PositiveIntegerField(
        _("page size"), null=True, blank=True, validators=_build_range_validators("page_size")
    )
    max_page_bytes = models.PositiveIntegerField(
        _("byte budget"),
        null=True,
        blank=True,
        validators=_build_range_validators("max_page_bytes"),
    )
    cursor_lifetime = models.DurationField(
        _("cursor lifetime"),
        null=True,
        blank=True,
        validators=_build_range_validators("cursor_lifetime"),
    )
    on_expired = models.CharField(_("expired cursor"), max_length=10, choices=OnExpired, blank=True)
    cache_ttl = models.DurationField(
        _("client cache time"),
        null=True,
        blank=True,
        validators=_build_range_validators("cache_ttl"),
    )
    time_limit = models.DurationField(
        _("time limit"), null=True, blank=True, validators=_build_range_validators("time_limit")
    )
    delta_lifetime = models.DurationField(
        _("delta lifetime"),
        null=True,
        blank=True,
        validators=_build_range_validators("delta_lifetime"),
    )
    revoked_at = models.DateTimeField(_("cursors revoked at"), null=True, blank=True)
    # {"articles": {"ordering": "newest", "listed": false}}
    sources = models.JSONField(_("sources"), default=dict, blank=True)

    class Meta:
        verbose_name = _("list policy")
        verbose_name_plural = _("list policies")
        constraints = (
            models.UniqueConstraint(fields=["server", "list_name"], name="mcp_one_policy_per_list"),
        )

    def __str__(self) -> str:
        return f"{self.list_name} ({self.server})"

    def get_overrides(self) -> dict[str, Any]:
        """Return the tunable fields that are not blank."""
        values = {name: getattr(self, name) for name in self.OVERRIDABLE_FIELDS}
        return {name: value for name, value in values.items() if value not in (None, "")}


class Revocation(models.Model):
    """A list's latest revocation. It outlives the policy, so no edit makes a cursor valid again."""

    server = models.CharField(max_length=64)
    list_name = models.CharField(max_length=100)
    revoked_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(
                fields=["server", "list_name"], name="mcp_one_revocation_per_list"
            ),
        )

    def __str__(self) -> str:
        return f"{self.list_name} ({self.server})"

    @classmethod
    def record(cls, policy: ListPolicy, using: str) -> None:
        queryset = cls.objects.using(using)
        values = {"revoked_at": policy.revoked_at}
        row, _ = queryset.get_or_create(
            server=policy.server, list_name=policy.list_name, defaults=values
        )
        queryset.filter(pk=row.pk, revoked_at__lt=policy.revoked_at).update(**values)


class StoredChunk(models.Model):
    """Stored state of a walk in progress: a chunk of a snapshot's keys, or one long position."""

    id = models.CharField(max_length=40, primary_key=True)
    name = models.CharField(max_length=32)
    owner = models.CharField(max_length=32)
    data = models.BinaryField()
    size = models.IntegerField(db_default=MIN_CHUNK_BYTES)
    """The size in bytes that is charged to the quota."""
    saved = models.BigIntegerField()
    """Milliseconds since the epoch."""
    expires = models.BigIntegerField()
    """Seconds since the epoch."""

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(fields=["name"], name="mcp_chunk_name"),
            models.Index(fields=["owner", "saved", "size"], name="mcp_chunk_quota"),
            models.Index(fields=["expires"], name="mcp_chunk_expires"),
        )

    def __str__(self) -> str:
        return self.id


class Switch(models.Model):
    """A row for each item that an operator has switched off.

    `key` is "SERVER/KIND/NAME", as in "default/tool/add" or "default/resource-source/articles".
    The key "SERVER/server/writes" makes a server read-only. Saving or deleting a row takes effect
    on every worker within a second.
    """

    key = models.TextField(_("key"))
    switched_at = models.DateTimeField(_("switched off at"), null=True, blank=True)
    switched_by = models.CharField(_("switched off by"), max_length=255, blank=True, db_default="")

    class Meta:
        verbose_name = _("switch")
        verbose_name_plural = _("catalog")
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return self.key


class Usage(models.Model):
    """The counts of one hour or day, for one item or all, and one user, one client or everybody."""

    id = models.CharField(max_length=32, primary_key=True)
    span = models.CharField(max_length=4)
    """Either "hour" or "day"."""
    start = models.IntegerField()
    """Hours since the epoch, or the ordinal of a date in the site's time zone."""
    item = models.CharField(max_length=255)
    """In the format of `Switch.key`. It is empty for the total of all items."""
    by = models.CharField(max_length=6)
    """One of "user", "client", "token" and "", for everybody."""
    who = models.CharField(max_length=64)
    calls = models.BigIntegerField(default=0)
    counts = models.JSONField(default=dict)

    class Meta:
        verbose_name = verbose_name_plural = _("usage")
        default_permissions = ("view",)
        indexes = (
            models.Index(
                fields=["by", "span", "item", "who", "start", "calls"], name="mcp_usage_report"
            ),
            models.Index(fields=["span", "start"], name="mcp_usage_age"),
        )

    def __str__(self) -> str:
        return f"{self.item} {self.who}"


class Outcome(models.TextChoices):
    """How a call ended. An interrupted one was cancelled, or asked the client for input."""

    OK = "ok", _("Done")
    REFUSED = "refused", _("Refused")
    FAILED = "failed", _("Failed")
    INTERRUPTED = "interrupted", _("Interrupted")


class Call(models.Model):
    """One call of a tool that is not read-only. It outlives its user and its tool."""

    at = models.DateTimeField(_("time"), db_index=True)
    server = models.CharField(_("server"), max_length=64)
    tool = models.CharField(_("tool"), max_length=64)
    model = models.CharField(_("model"), max_length=255, blank=True, db_default="")
    """The name by which the record tools know the model, if the tool has one."""
    outcome = models.CharField(_("outcome"), max_length=11, choices=Outcome)
    is_denied = models.BooleanField(_("denied"), db_default=False)
    """Whether the caller was not allowed to make it. Only each user's newest such rows are kept."""
    user_id = models.CharField(_("user id"), max_length=64, blank=True)
    username = models.CharField(_("user"), max_length=255, blank=True)
    client = models.CharField(_("client"), max_length=64, blank=True)
    token = models.CharField(_("access token"), max_length=64, blank=True, db_default="")
    arguments = models.JSONField(_("arguments"), default=list)
    """The arguments' names."""
    row_ids = models.JSONField(_("row ids"), default=list)
    values = models.JSONField(_("values"), default=dict)
    """The values of the arguments in the tool's `log_arguments`."""
    change_id = models.CharField(_("change id"), max_length=32, blank=True, db_default="")
    """The id of its `ChangeSet`, which may have expired."""

    class Meta:
        verbose_name = _("call log entry")
        verbose_name_plural = _("call log entries")
        default_permissions = ("view", "delete")
        indexes = (models.Index(fields=["is_denied", "user_id"], name="mcp_call_denied"),)

    def __str__(self) -> str:
        return f"{self.tool} ({self.outcome})"


class AccessToken(models.Model):
    """A credential for one server's endpoint. It can only narrow what its user may do.

    It has no foreign key to the user, whose table may be in another database or schema.
    """

    digest = models.CharField(max_length=64, unique=True, editable=False)
    """The SHA-256 of the token, which is itself never stored."""
    name = models.CharField(_("name"), max_length=40)
    server = models.CharField(_("server"), max_length=64)
    user_id = models.CharField(_("user id"), max_length=64)
    username = models.CharField(_("user"), max_length=255)
    account = models.CharField(max_length=32, db_index=True, editable=False)
    """A digest that tells the user from another with the same id, such as in another tenant."""
    allows_writes = models.BooleanField(_("allows writes"), default=False)
    only = models.JSONField(_("limited to"), default=list, blank=True)
    """The keys of the only items that it may use, as in `Switch.key`. If empty, it may use all."""
    created_at = models.DateTimeField(_("created"), auto_now_add=True)
    created_by = models.CharField(_("created by"), max_length=255, blank=True)
    expires_at = models.DateTimeField(_("expires"))
    revoked_at = models.DateTimeField(_("revoked"), null=True, blank=True)
    last_used_at = models.DateTimeField(_("last used"), null=True, blank=True)

    class Meta:
        verbose_name = _("access token")
        verbose_name_plural = _("access tokens")
        default_permissions = ()
        permissions = (("manage_accesstoken", "Can manage other users' access tokens"),)

    def __str__(self) -> str:
        return f"{self.name} #{self.pk}"


class ExpiringRow(models.Model):
    """What a write stores for a limited time. It counts against its caller's HISTORY_QUOTA."""

    id = models.CharField(max_length=32, primary_key=True)
    owner = models.CharField(max_length=32)
    """A digest of the caller's account."""
    size = models.IntegerField()
    """The size in bytes that is charged to the quota."""
    expires = models.DateTimeField(db_index=True)

    objects: ClassVar[models.Manager[Self]] = models.Manager()

    class Meta:
        abstract = True
        default_permissions = ()
        indexes = (models.Index(fields=["owner", "expires", "size"], name="mcp_%(class)s_quota"),)

    def __str__(self) -> str:
        return self.id


class ChangeSet(ExpiringRow):
    """The rows that one call changed, with their labels and their old and new values."""

    server = models.CharField(max_length=64)
    model = models.CharField(max_length=255)
    verb = models.CharField(max_length=255)
    caller = models.CharField(max_length=32)
    """A digest of the caller and the tenant."""
    tenant = models.TextField()
    labels = models.TextField()
    """One label on each line, for the call log's search."""
    data = models.TextField()
    """JSON text. A JSON column would reject some of the strings that a row can hold."""
    is_undone = models.BooleanField(default=False)


class IdempotencyKey(ExpiringRow):
    """The result of a call that had an `idempotency_key`. Its id is a digest of key and caller."""

    arguments = models.CharField(max_length=32)
    """A digest of the call's other arguments."""
    result = models.TextField()
    """JSON text, or empty while the call runs."""


class Task(models.Model):
    """One call of a background tool. It is still working until it has a `TaskOutcome`."""

    id = models.CharField(max_length=32, primary_key=True)
    server = models.CharField(max_length=64)
    tool = models.CharField(max_length=128)
    caller = models.CharField(max_length=32, db_index=True)
    """A digest of the caller and the tenant."""
    username = models.CharField(max_length=255, blank=True)
    client = models.CharField(max_length=64, blank=True)
    arguments = models.BinaryField()
    """Encrypted JSON. It is erased when a worker takes the task, so that no other can."""
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(db_index=True)
    heartbeat_at = models.DateTimeField(null=True)
    """When its worker was last known to be alive, by the database's clock."""
    progress = models.JSONField(default=dict)
    """The tool's latest report: `progress`, and any `total` and `message`."""

    class Meta:
        verbose_name = _("task")
        verbose_name_plural = _("tasks")
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return f"{self.tool} ({self.id})"


class TaskOutcome(models.Model):
    """How a task ended. The first insert of this row decides. The tool's writes commit with it."""

    id = models.CharField(max_length=32, primary_key=True)
    """The task's id. A foreign key would lock the task's row while the tool commits."""
    status = models.CharField(max_length=9)
    """One of "completed", "failed" and "cancelled"."""
    data = models.TextField()
    """The JSON of the tool's result, or of the JSON-RPC error."""
    ended_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.status


class Change(models.Model):
    """A recent change event or cancellation, which listeners in other processes poll for."""

    id = models.CharField(max_length=32, primary_key=True)
    """A digest of `subject`, so that repeated events update one row."""
    subject = models.TextField()
    stamp = models.CharField(max_length=16)
    """A value that changes with each occurrence of the event."""
    at = models.DateTimeField(db_index=True)
    """The time according to the database's clock."""

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.subject
