import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { FileRequest } from '../contract.ts';

/** How a request ended. `completed` sent the file's last byte, `partial` a range before it, `probed` a HEAD. */
export type HttpOutcome =
  | 'completed'
  | 'partial'
  | 'probed'
  | 'reported'
  | 'not-found'
  | 'refused'
  | 'aborted'
  | 'failed'
  | 'busy'
  | 'evicted'
  | 'timed-out'
  | 'malformed';

export interface Result {
  outcome: HttpOutcome;
  bytes?: number;
}

/** One request, when it is its turn on the connection. */
export interface Exchange {
  request: IncomingMessage;
  response: ServerResponse;
  asked: FileRequest;
  /** Says that the client is taking or giving bytes. */
  progressed: () => void;
}

/** The text is always ours: a request's own is never sent back. */
export function replyText(
  response: ServerResponse,
  status: number,
  text: string,
  headers: OutgoingHttpHeaders = {},
): void {
  const body = `${text}\n`;
  response.writeHead(status, { 'Content-Type': 'text/plain', 'Content-Length': body.length, ...headers });
  response.end(body);
}

export function notFound(response: ServerResponse): Result {
  replyText(response, 404, 'not found');
  return { outcome: 'not-found' };
}
