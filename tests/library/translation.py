from modeltranslation.translator import TranslationOptions, register

from tests.library.models import Phrase


@register(Phrase)
class PhraseOptions(TranslationOptions):
    fields = ["title"]
