from openapi_spec_validator import OpenAPIV31SpecValidator


def errors_in(document):
    return [error.message for error in OpenAPIV31SpecValidator(document).iter_errors()]
