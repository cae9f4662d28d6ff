import io
import os
from decimal import Decimal
from urllib.parse import urlparse

import django
import pytest
from django.apps import AppConfig
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, models, transaction
from django.db.models import Avg, Count, Exists, F, OuterRef, Q, Window
from django.db.models.functions import Lower, Rank, TruncMonth


class Library(AppConfig):
    name = "__main__"
    label = "library"


url = urlparse(os.environ["DATABASE_URL"])
database = {
    "NAME": url.path[1:],
    "USER": url.username,
    "PASSWORD": url.password,
    "HOST": url.hostname,
    "PORT": url.port,
}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
    INSTALLED_APPS=[
        "__main__.Library",
        *(f"django.contrib.{app}" for app in ("contenttypes", "auth", "sessions", "postgres")),
    ],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    USE_TZ=True,
    TIME_ZONE="Europe/Paris",
)
django.setup()


class Author(models.Model):
    name = models.CharField(max_length=40, unique=True, db_comment="In full")


class Book(models.Model):
    author = models.ForeignKey(Author, models.CASCADE)
    title = models.CharField(max_length=80, db_index=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, db_default=Decimal("9.99"))
    facts = models.JSONField(default=dict)
    added = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(Lower("title").desc(), name="by_title")]
        constraints = [
            models.CheckConstraint(condition=Q(price__gt=0), name="positive_price"),
            models.UniqueConstraint(fields=["author", "title"], condition=Q(price__gt=5), name="one_dear_title"),
        ]


def output(*command):
    text = io.StringIO()
    call_command(*command, stdout=text)
    return text.getvalue()


assert "auth.0012" in output("migrate")
assert "No migrations to apply" in output("migrate")
with connection.schema_editor() as editor:
    editor.create_model(Author)
    editor.create_model(Book)

ann, bob = Author.objects.bulk_create([Author(name="Ann"), Author(name="Bob")])
books = Book.objects.bulk_create(Book(author=ann, title=f"Volume {n}", facts={"pages": n}) for n in range(20))
assert [book.pk for book in books] == list(range(1, 21))
assert Book.objects.filter(facts__pages__gte=15, title__istartswith="vol").update(price=F("price") * 2) == 5
counts = Author.objects.annotate(n=Count("book"), mean=Avg("book__price")).order_by("name")
assert [(author.n, author.mean) for author in counts] == [(20, Decimal("12.4875")), (0, None)]
assert Author.objects.get(~Exists(Book.objects.filter(author=OuterRef("pk")))) == bob
assert Book.objects.annotate(rank=Window(Rank(), order_by="-price")).filter(rank=1).count() == 5
assert Book.objects.values(month=TruncMonth("added")).distinct().count() == 1
assert len(list(Book.objects.iterator(chunk_size=3))) == 20

with transaction.atomic():
    with pytest.raises(IntegrityError), transaction.atomic():
        Author.objects.create(name="Ann")
    # Foreign keys are checked at commit, so a book may come before its author.
    Book.objects.create(author_id=99, title="Early")
    Author.objects.create(id=99, name="Late")
with pytest.raises(IntegrityError, match="foreign key"), transaction.atomic():
    Book.objects.create(author_id=100, title="Orphan")

old, new = Book._meta.get_field("title"), models.TextField(db_column="heading", null=True)
stock = models.PositiveIntegerField(default=3)
new.set_attributes_from_name("title")
stock.set_attributes_from_name("stock")
with connection.schema_editor() as editor:
    editor.alter_field(Book, old, new)
    editor.add_field(Book, stock)
with connection.cursor() as cursor:
    constraints = connection.introspection.get_constraints(cursor, "library_book")
assert constraints["one_dear_title"]["columns"] == ["author_id", "heading"]
assert constraints["positive_price"]["check"] and constraints["by_title"]["orders"] == ["DESC"]
assert "heading = models.TextField(blank=True, null=True)" in output("inspectdb", "library_book")
output("flush", "--no-input")
