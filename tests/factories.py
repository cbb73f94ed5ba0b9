import factory
from django.contrib.auth import get_user_model

from tests.library.models import Article, Author


class UserFactory(factory.django.DjangoModelFactory):
    username = factory.Sequence("user{}".format)
    password = factory.django.Password("secret")

    class Meta:
        model = get_user_model()


class AuthorFactory(factory.django.DjangoModelFactory):
    name = factory.Sequence("author {}".format)

    class Meta:
        model = Author


class ArticleFactory(factory.django.DjangoModelFactory):
    slug = factory.Sequence("slug-{}".format)
    title = factory.Sequence("title {}".format)
    body = factory.LazyAttribute(lambda article: f"body of {article.slug}")

    class Meta:
        model = Article
