"""Reading botocore's service models and endpoint data, at a fraction of its own cost."""

import gzip
from pathlib import Path
from typing import Any

import msgspec
from botocore.exceptions import DataNotFoundError
from botocore.loaders import JSONFileLoader, Loader, create_loader


class _FileLoader(JSONFileLoader):  # type: ignore[misc]
    def load_file(self, file_path: str) -> Any:
        plain, packed = Path(f"{file_path}.json"), Path(f"{file_path}.json.gz")
        if plain.is_file():
            return msgspec.json.decode(plain.read_bytes())
        if packed.is_file():
            return msgspec.json.decode(gzip.decompress(packed.read_bytes()))
        return super().load_file(file_path)


class ModelLoader(Loader):  # type: ignore[misc]
    """Looks only in the folders of the services that are used. botocore's loader lists all 400."""

    def __init__(self, data_path: str | None) -> None:
        paths = create_loader(data_path).search_paths
        super().__init__(paths, _FileLoader(), include_default_search_paths=False)
        self._wanted: set[str] = set()

    def load_service_model(
        self, service_name: str, type_name: str, api_version: str | None = None
    ) -> Any:
        self._wanted.add(service_name)
        return super().load_service_model(service_name, type_name, api_version)

    def list_available_services(self, type_name: str) -> list[str]:
        return [name for name in sorted(self._wanted) if self._has(name, type_name)]

    def _has(self, service_name: str, type_name: str) -> bool:
        try:
            return bool(self.list_api_versions(service_name, type_name))
        except DataNotFoundError:
            return False
