/** POST: an installer says that it is done, or has failed. */
import { MAX_REPORT_BYTES, type FileBoot } from '../port.ts';
import { notFound, type Exchange, type Result } from './exchange.ts';

export async function takeReport(exchange: Exchange, boot: FileBoot): Promise<Result> {
  const body = await readBody(exchange);
  if (body === undefined) return { outcome: 'aborted' };
  if (!boot.report(exchange.asked, body)) return notFound(exchange.response);
  exchange.response.writeHead(204).end();
  return { outcome: 'reported' };
}

/** The start of the body, once all of it has come. Nothing if the client leaves first. */
function readBody({ request, progressed }: Exchange): Promise<string | undefined> {
  const kept = Buffer.alloc(MAX_REPORT_BYTES);
  let length = 0;
  return new Promise((resolve) => {
    request.on('data', (chunk: Buffer) => {
      length += chunk.copy(kept, length);
      progressed();
    });
    request.once('end', () => resolve(kept.toString('utf8', 0, length)));
    request.once('close', () => resolve(undefined));
  });
}
