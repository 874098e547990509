"""Makes any Python check certificates as 3.13 and later do."""

import ssl


def create_default_context(*args, lenient=ssl.create_default_context, **options):
    context = lenient(*args, **options)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


ssl.create_default_context = create_default_context
