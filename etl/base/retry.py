"""Trying a storage request again, and explaining it when that does not help."""

from __future__ import annotations

import errno
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, TypeVar

import tenacity

from etl.base.errors import EtlError, StorageError, UsageError
from etl.base.secrets import redact
from etl.base.spelling import spell
from etl.base.temporary import without_temporary_paths

T = TypeVar("T")
ATTEMPTS = 5
FIRST_WAIT = 0.5
TIMEOUT = "ETL_TIMEOUT_SECONDS"
_DEFAULT_TIMEOUT = "20"
_ATTEMPTS_IN_SILENCE = 3
_LONGEST_WAIT = 3600
_BUSY = (429, 503)
_SPENT = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)")

log = logging.getLogger("etl")

# `explained` fills in the options that the advice names.
_CREDENTIALS = "Check the credentials and their rights (for S3: AWS_ACCESS_KEY_ID, AWS_PROFILE, {endpoint})."
_PUBLIC = "A public bucket needs none: pass {unsigned} to read one."
_EXPIRED = "The session token has expired or is not valid. Renew the credentials, and run the same command again."
_DISK = "Free some space and run the same command again."
# Advice for permanent errors, which are not retried. Classes go by name, so that no client library is imported.
_FINAL: dict[int | str, str] = {
    errno.ENOSPC: _DISK,
    errno.EDQUOT: _DISK,
    errno.EFBIG: _DISK,
    errno.EROFS: "Choose a place that can be written.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
    "PermissionError": _CREDENTIALS,
    "NoCredentialsError": f"{_CREDENTIALS} {_PUBLIC}",
    "PartialCredentialsError": _CREDENTIALS,
    "ProfileNotFound": _CREDENTIALS,
    "GatedRepoError": "Ask for access on its Hub page, then set HF_TOKEN or run `hf auth login`.",
    "EgressLimitError": "Wait for the Hub's download allowance to renew, or raise it.",
    "OfflineModeIsEnabled": "Unset HF_HUB_OFFLINE, or name local files.",
    "FileNotFoundError": "Check the path.",
    "IsADirectoryError": "Check the path.",
    "NotADirectoryError": "Check the path.",
    "FileExistsError": "Check the path.",
    "ParamValidationError": "Check the path.",
    "ValueError": "Check the path and the storage settings.",
    "TypeError": "Check the storage settings.",
    "NotImplementedError": "This kind of storage cannot do that.",
}
# The same by S3's error code, since s3fs gives one errno to both temporary and permanent errors.
_FINAL_ON_S3 = {
    # The answer to a HEAD request has no body, and so only its status for a code.
    "400": "S3 answers so when a session token has expired, or the region is wrong. Renew the credentials.",
    "ExpiredToken": _EXPIRED,
    "TokenRefreshRequired": _EXPIRED,
    "InvalidToken": _CREDENTIALS,
    "InvalidTokenId": _CREDENTIALS,
    "InvalidBucketName": "Check the path.",
    "AuthorizationHeaderMalformed": "Check AWS_DEFAULT_REGION and {endpoint}.",
    "PermanentRedirect": "Check AWS_DEFAULT_REGION and {endpoint}.",
    "InvalidArgument": "Check the storage settings.",
    "InvalidStorageClass": "Check the storage settings.",
    "NotImplemented": "This kind of storage cannot do that.",
    "InvalidObjectState": "Restore the object from its archive storage class first.",
    "RequestTimeTooSkewed": "Set this machine's clock.",
    "NoSuchUpload": "Something else ended the upload. Run the same command again.",
    "XMinioStorageFull": _DISK,
    "XMinioAdminBucketQuotaExceeded": _DISK,
}


def timeout_seconds() -> float:
    """The timeout for connecting to a store, and for each read of its response."""
    value = os.environ.get(TIMEOUT, _DEFAULT_TIMEOUT)
    if not re.fullmatch(r"\d*\.?\d+", value) or not float(value):
        raise UsageError(f"{TIMEOUT} is a positive number of seconds, not {value!r}.")
    return float(value)


def is_timeout(error: object) -> bool:
    """Whether the store did not respond, judged by class name. S3's RequestTimeout is a response, so it is none."""
    if isinstance(error, BaseException) and s3_code(error.__cause__ or error):  # fsspec wraps it once more
        return False
    return any("Timeout" in kind.__name__ for kind in type(error).__mro__)


def says_missing(error: BaseException) -> bool:
    """Whether a web server's answer means that there is no such file, and not that it is busy, broken or locked."""
    status = _status(error)
    return 400 <= status < 500 and status not in (401, 403, 408, 429)


def retried(
    action: Callable[[], T], doing: str, options: Mapping[str, Any] | None = None, source: str | None = None
) -> T:
    """Run an idempotent storage request with backoff. `doing` completes "Cannot ...", as in "read a.jsonl"."""

    def announce(state: tenacity.RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        if is_timeout(error) and state.attempt_number == 1:
            log.warning("Trying again to %s: %s.", redact(without_temporary_paths(doing), options), _silence())
        log.info("Retrying to %s in %.1f s: %s", doing, state.upcoming_sleep, redact(str(error), options))

    def is_last(state: tenacity.RetryCallState) -> bool:
        is_silent = is_timeout(state.outcome and state.outcome.exception())
        return state.attempt_number >= (min(ATTEMPTS, _ATTEMPTS_IN_SILENCE) if is_silent else ATTEMPTS)

    backoff = tenacity.wait_exponential(FIRST_WAIT) + tenacity.wait_random(0, FIRST_WAIT)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=is_last,
        wait=lambda state: backoff(state) + _told_to_wait(state.outcome and state.outcome.exception()),
        before_sleep=announce,
        reraise=True,
    )
    with explained(doing, options, source):
        return retrying(action)


@contextmanager
def explained(doing: str, options: Mapping[str, Any] | None = None, source: str | None = None) -> Iterator[None]:
    """Turn whatever a storage client raises into a `StorageError` that holds no secret."""
    try:
        yield
    except EtlError:
        raise
    except Exception as error:  # noqa: BLE001 - every fsspec backend has exceptions of its own
        advice = _advice(error) or "Check the connection and run the same command again."
        advice = advice.format(endpoint=spell("endpoint_url"), unsigned=spell("no_sign_request", True))
        cause = " ".join((getattr(error, "strerror", None) or str(error) or type(error).__name__).split())
        if is_timeout(error):
            cause, advice = _silence(), f"Check the address and the store, or raise {TIMEOUT}."
        elif (status := _status(error)) in _BUSY:
            cause = f"the server answered {status} {HTTPStatus(status).phrase}"
            advice = "Wait, and run the same command again."
        message = redact(without_temporary_paths(f"Cannot {doing}: {cause.rstrip('.')}. {advice}"), options)
        try:
            raise StorageError(
                message, writing=doing.startswith("write"), source=source, may_pass=_may_pass(error)
            ) from None
        except StorageError as clean:
            # Dask pickles an error with its context, which may hold a secret or not pickle at all.
            clean.__context__ = None
            raise


def s3_code(error: BaseException) -> str:
    """The code of the S3 error that s3fs translated into `error`, or else an empty string."""
    response = getattr(error.__cause__, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


def _silence() -> str:
    return f"the store gave no answer within {timeout_seconds():g} s"


def _advice(error: BaseException) -> str | None:
    if advice := _FINAL_ON_S3.get(s3_code(error)):
        return advice
    for mark in (getattr(error, "errno", None), *(kind.__name__ for kind in type(error).__mro__)):
        if mark in _FINAL:
            return _FINAL[mark]
    return {401: _CREDENTIALS, 403: _CREDENTIALS, 404: "Check the path."}.get(_status(error))


def _status(error: BaseException) -> int:
    """The HTTP status of the answer that caused `error`, or else 0."""
    return getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None) or 0


def _told_to_wait(error: object) -> float:
    """The seconds in an HTTP error's Retry-After, or in the RateLimit header that the Hub sends with a 429."""
    response = getattr(error, "response", error)
    headers = getattr(response, "headers", None) or {}
    # That header explains a 429 only when no request remains.
    spent = getattr(response, "status_code", None) == 429 and _SPENT.search(headers.get("RateLimit", ""))
    seconds = spent[1] if spent else headers.get("Retry-After", "")
    return min(float(seconds), _LONGEST_WAIT) if seconds.isdigit() else 0


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, EtlError) and _advice(error) is None
