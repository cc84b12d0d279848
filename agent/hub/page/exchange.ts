/** Reads the fleet page's forms, and answers them with a redirect or a refusal. */
import type { IncomingMessage } from 'node:http';
import { text as readText } from 'node:stream/consumers';
import type { Reply } from '../../web/http.ts';

/** Room for a large OpenID Connect token. */
const MAX_FORM_BYTES = 16 * 1024;

/** Why a request is not served, for the person who made it. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export async function readForm(request: IncomingMessage): Promise<URLSearchParams> {
  if (!(Number(request.headers['content-length']) <= MAX_FORM_BYTES))
    throw new Refusal(413, `A form needs a Content-Length of at most ${MAX_FORM_BYTES} bytes`);
  return new URLSearchParams(await readText(request));
}

/** Redirects to a page that the browser can reload without sending the form again. */
export const redirect = (query: URLSearchParams, cookie?: string): Reply => ({
  status: 303,
  type: 'text/plain',
  body: '',
  headers: {
    location: query.size ? `./?${query.toString()}` : './',
    ...(cookie && { 'set-cookie': cookie }),
  },
});
