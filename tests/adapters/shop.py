"""A ModelAdmin and a viewset with typical permissions, filters and actions."""

from django import forms
from django.contrib import admin, messages
from django.http import HttpResponse, HttpResponseRedirect
from django.template.response import SimpleTemplateResponse
from django.utils.html import format_html
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import filters, permissions, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.pagination import PageNumberPagination
from rest_framework.response import Response

from tests.library.models import Author, Line, Order, Tag


class SizeFilter(admin.SimpleListFilter):
    title, parameter_name = "size", "size"

    def lookups(self, request, model_admin):
        return [("bulk", "Ten or more")]

    def queryset(self, request, queryset):
        return queryset.filter(quantity__gte=10) if self.value() == "bulk" else None


class LineInline(admin.TabularInline):
    model = Line
    fields = ["item", "price"]


class OrderForm(forms.ModelForm):
    class Meta:
        widgets = {"secret": forms.PasswordInput}

    def clean(self):
        super().clean()
        if self.cleaned_data.get("is_gift") and self.cleaned_data.get("quantity", 0) > 5:
            raise forms.ValidationError("A gift has five items at the most.")


class OrderAdmin(admin.ModelAdmin):
    form = OrderForm
    list_display = ["code", "status", "total", "customer", "badge", "updated"]
    list_filter = ["status", "customer", "placed", "is_gift", "tags", SizeFilter]
    list_select_related = ["customer"]
    search_fields = ["code", "lines__item"]
    fields = ["code", "status", "total", "quantity", "is_gift", "placed", "customer", "tags"]
    fields += ["secret", "owner", "badge"]
    readonly_fields = ["owner", "badge"]
    inlines = [LineInline]
    actions = ["pay", "confirm", "wizard", "export"]

    @admin.display(ordering="quantity")
    def badge(self, order):
        return format_html("<b>{} &amp; up</b><span hidden>{}</span>", order.quantity, order.secret)

    def get_queryset(self, request):
        queryset = super().get_queryset(request)
        return queryset if request.user.is_superuser else queryset.filter(owner=request.user)

    def get_readonly_fields(self, request, obj=None):
        return [*self.readonly_fields, *(["total"] if obj and obj.status == "p" else [])]

    def get_changeform_initial_data(self, request):
        return {"quantity": 3}

    def has_change_permission(self, request, obj=None):
        return super().has_change_permission(request) and not (obj and obj.status == "s")

    def get_form(self, request, obj=None, **kwargs):
        form = super().get_form(request, obj, **kwargs)
        if "secret" in form.base_fields:
            form.base_fields["secret"].required = False
            form.base_fields["tags"].queryset = Tag.objects.exclude(name="internal")
            form.base_fields["customer"].queryset = Author.objects.exclude(name="barred")
        return form

    def save_model(self, request, obj, form, change):
        obj.owner = obj.owner or request.user
        super().save_model(request, obj, form, change)

    @admin.action(description="Mark %(verbose_name_plural)s as paid", permissions=["change"])
    def pay(self, request, queryset):
        self.message_user(request, f"{queryset.update(status='p')} <paid>.", messages.WARNING)

    @admin.action(permissions=["view"])
    def confirm(self, request, queryset):
        queryset.update(quantity=99)
        return SimpleTemplateResponse("admin/base.html")

    @admin.action(permissions=["view"])
    def wizard(self, request, queryset):
        return HttpResponseRedirect("/wizard/")

    @admin.action(permissions=["view"])
    def export(self, request, queryset):
        return HttpResponse(",".join(queryset.values_list("code", flat=True)), "text/csv")


class OrderSerializer(serializers.ModelSerializer):
    class Meta:
        model = Order
        fields = ["id", "code", "status", "total", "customer", "tags", "secret", "updated"]
        read_only_fields = ["status"]
        extra_kwargs = {"secret": {"write_only": True}}


class ReasonSerializer(serializers.Serializer):
    reason = serializers.CharField(max_length=20)


class IsUnsentOrReadOnly(permissions.BasePermission):
    def has_object_permission(self, request, view, obj):
        return request.method in permissions.SAFE_METHODS or obj.status != "s"


class OrderPagination(PageNumberPagination):
    page_size = 50


class OrderViewSet(viewsets.ModelViewSet):
    """The caller's orders."""

    queryset = Order.objects.prefetch_related("tags").order_by("id")
    serializer_class = OrderSerializer
    permission_classes = [permissions.DjangoModelPermissions, IsUnsentOrReadOnly]
    pagination_class = OrderPagination
    filter_backends = [DjangoFilterBackend, filters.SearchFilter, filters.OrderingFilter]
    filterset_fields = {"status": ["exact", "in"], "customer": ["exact"]}
    search_fields = ["code"]
    ordering_fields = ["total", "updated"]

    def get_queryset(self):
        queryset = super().get_queryset().filter(owner=self.request.user)
        prefix = self.request.query_params.get("prefix")
        return queryset.filter(code__startswith=prefix) if prefix else queryset

    def perform_create(self, serializer):
        serializer.save(owner=self.request.user)

    @action(["post"], detail=True)
    def cancel(self, request, pk=None):
        """Cancel an order."""
        order, serializer = self.get_object(), ReasonSerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        order.secret = serializer.validated_data["reason"]
        order.save()
        if order.status == "p":
            return Response({"status": ["A paid order stays."]}, status=409)
        return Response({"cancelled": order.code})

    @action(["post"], detail=True, permission_classes=[permissions.IsAdminUser])
    def touch(self, request, pk=None):
        self.get_object().save()
        return Response(status=204)

    @action(detail=False)
    def codes(self, request):
        return Response([{"code": order.code} for order in self.get_queryset()])


def join_code_initials(items):
    return "".join(item["code"][0] for item in items)
