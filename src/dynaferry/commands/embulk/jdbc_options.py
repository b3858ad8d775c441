"""Translating the JDBC settings in a job's `ssl` and `options` for the Python drivers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dynaferry.base.errors import DynaferryError

# These options tune the driver or choose how text is sent, and they change no value.
_IGNORED = {
    "postgresql": """
        ApplicationName assumeMinServerVersion binaryTransfer cancelSignalTimeout charSet
        connectTimeout defaultRowFetchSize hostRecheckSeconds loadBalanceHosts loggerFile
        loggerLevel loginTimeout loglevel logLevel logUnclosedConnections preferQueryMode
        preparedStatementCacheQueries preparedStatementCacheSizeMiB prepareThreshold
        protocolVersion readOnly receiveBufferSize reWriteBatchedInserts sendBufferSize
        socketTimeout stringtype tcpKeepAlive tcpNoDelay characterEncoding useUnicode
    """,
    "mysql": """
        allowMultiQueries allowPublicKeyRetrieval autoReconnect autoReconnectForPools
        cachePrepStmts cacheServerConfiguration characterEncoding characterSetResults
        connectTimeout defaultFetchSize failOverReadOnly initialTimeout maxAllowedPacket
        maxReconnects netTimeoutForStreamingResults prepStmtCacheSize prepStmtCacheSqlLimit
        rewriteBatchedStatements socketTimeout tcpKeepAlive tcpNoDelay tcpRcvBuf tcpSndBuf
        useCompression useCursorFetch useLocalSessionState useServerPrepStmts useUnicode
        enabledTLSProtocols tlsVersions useTimezone useJDBCCompliantTimezoneShift
    """,
}
_FOR_LIBPQ = ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")
_BOOLEAN = ("true", "false")
# These are the supported options, each with its supported values. `None` allows any value.
_HONOURED: dict[str, dict[str, tuple[str, ...] | None]] = {
    "postgresql": {
        **dict.fromkeys(_FOR_LIBPQ),
        "ssl": _BOOLEAN,
        "sslfactory": ("org.postgresql.ssl.nonvalidatingfactory",),
    },
    "mysql": {
        **dict.fromkeys(
            ("useSSL", "requireSSL", "verifyServerCertificate", "tinyInt1isBit"), _BOOLEAN
        ),
        "sslMode": ("disabled", "preferred", "required", "verify_ca", "verify_identity"),
        "serverTimezone": None,
        "connectionTimeZone": None,
        "zeroDateTimeBehavior": ("exception", "converttonull", "convert_to_null"),
        "useLegacyDatetimeCode": ("false",),
        "yearIsDateType": ("false",),
    },
}
_SSL = {
    **dict.fromkeys(("false", "disable", "no", "off"), "disable"),
    **dict.fromkeys(("true", "enable", "require", "yes", "on"), "enable"),
    "verify": "verify",
}


@dataclass(kw_only=True)
class Driver:
    """The settings that say how to connect to the database and how its values are read."""

    # These go into the query string of the database URL.
    settings: dict[str, str] = field(default_factory=dict)
    # This is the time zone of the stored times that have none.
    zone: str | None = None
    zero_dates_are_null: bool = False
    tiny_is_boolean: bool = True


def driver_for(kind: str, ssl: str | None, options: Mapping[str, str | None]) -> Driver:
    given = {name: value for name, value in options.items() if value is not None}
    honoured, ignored = _HONOURED[kind], _IGNORED[kind].split()
    unsupported = [name for name in given if name not in honoured and name not in ignored]
    unsupported += [
        f"{name}: {value}"
        for name, value in given.items()
        if (values := honoured.get(name)) and value.lower() not in values
    ]
    if unsupported:
        listed = ", ".join(f"`{one}`" for one in unsupported)
        raise DynaferryError(
            f"In `options`, there is no counterpart of {listed}. "
            f"Remove what the job can do without, or give a {kind}:// URL as SOURCE, with --query."
        )
    mode = _SSL.get((ssl or "false").lower())
    if mode is None:
        raise DynaferryError("In `in`, `ssl` is one of disable, enable and verify. Correct it.")
    return _postgresql(mode, given) if kind == "postgresql" else _mysql(mode, given)


def _postgresql(ssl: str, given: Mapping[str, str]) -> Driver:
    settings = {name: given[name] for name in _FOR_LIBPQ if name in given}
    if ssl == "enable":
        settings.setdefault("sslmode", "require")
    elif ssl == "verify" or given.get("ssl", "").lower() == "true":
        settings.setdefault("sslmode", "require" if "sslfactory" in given else "verify-full")
    return Driver(settings=settings)


def _mysql(ssl: str, given: Mapping[str, str]) -> Driver:
    lower = {name: value.lower() for name, value in given.items()}
    wanted = ssl != "disable" or "true" in (lower.get("useSSL"), lower.get("requireSSL"))
    verifies = ssl == "verify" or (wanted and lower.get("verifyServerCertificate") == "true")
    mode = "verify_ca" if verifies else "required" if wanted else None
    # Where two options disagree, the stricter one applies.
    for stricter in ("required", "verify_ca", "verify_identity"):
        if lower.get("sslMode") == stricter and not (verifies and stricter == "required"):
            mode = stricter
    return Driver(
        settings={"ssl_mode": mode.upper()} if mode else {},
        zone=given.get("connectionTimeZone") or given.get("serverTimezone"),
        zero_dates_are_null=lower.get("zeroDateTimeBehavior", "exception") != "exception",
        tiny_is_boolean=lower.get("tinyInt1isBit") != "false",
    )
