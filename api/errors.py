"""Why a request is refused. `routes/error_replies.py` turns these into replies."""


class Refusal(Exception):
    status = 400


class Unauthorized(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooManyRequests(Refusal):
    status = 429


class Unavailable(Refusal):
    status = 503


class Abandoned(Refusal):
    """The caller has hung up, so nobody will read the reply."""

    status = 408
