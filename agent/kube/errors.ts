/** The server's refusal of one request. */
export class ApiError extends Error {
  override readonly name = 'ApiError';

  constructor(
    readonly status: number,
    /** The `reason` of the server's Status, such as `AlreadyExists`, or `KIND_NOT_SERVED`. */
    readonly reason: string,
    message: string,
    /** The paths of the fields that the server objects to, where it names them. */
    readonly fields: readonly string[] = [],
  ) {
    super(message);
  }
}

/** No answer: a network or TLS error, a timeout, an unusable kubeconfig, or a closed client. */
export class ConnectionError extends Error {
  override readonly name = 'ConnectionError';
}

/** The reason of a 404 that is about the kind or its version, and says nothing of the object. */
export const KIND_NOT_SERVED = 'KindNotServed';

export function isStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** For `catch`: turns an error with one of these statuses into `undefined`, and throws any other. */
export const ignoring =
  (...statuses: number[]) =>
  (error: unknown): undefined => {
    if (!isStatus(error, ...statuses)) throw error;
  };

export function isKindNotServed(error: unknown): boolean {
  return error instanceof ApiError && error.reason === KIND_NOT_SERVED;
}

/** Whether the trouble is with the peer as a whole, not with the object that was asked for. */
export function isUnreachable(error: unknown): boolean {
  return error instanceof ConnectionError || isStatus(error, 401, 502, 503, 504);
}

interface Status {
  reason?: string;
  message?: string;
  details?: { name?: string; causes?: { field?: string }[] };
}

/** `body` is the server's Status, or the text of whatever answered in its place. */
export function apiErrorOf(status: number, body: unknown): ApiError {
  const { reason, message, details }: Status =
    typeof body === 'string' ? { message: `HTTP ${status}: ${body.trim().slice(0, 200)}` } : (body ?? {});
  // A 404 for an object names it. Any other is for the path, and must never be read as a deletion.
  const aboutPath = status === 404 && !details?.name;
  const fields = details?.causes?.flatMap(({ field }) => field ?? []);
  return new ApiError(
    status,
    aboutPath ? KIND_NOT_SERVED : (reason ?? ''),
    message ?? `HTTP ${status}`,
    fields,
  );
}
