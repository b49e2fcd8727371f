from tests.schemas.files.samples import read

__all__ = ["read"]
