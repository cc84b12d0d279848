import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { createServer as createTcpServer, type Socket } from 'node:net';
import { LIMITS } from '../../api/limits.ts';
import type { Links } from '../../api/link.ts';
import { messageOf } from '../../lib/errors.ts';
import { createPoller, type Poller } from '../../lib/linux/poller.ts';
import { listenTcp } from '../../lib/linux/sockets.ts';
import type { Log } from '../../lib/log.ts';
import type { Service } from '../../lib/service.ts';
import type { FileBoot } from '../contract.ts';
import { type Attachment, linkOf, perInterface } from '../per-link.ts';
import { type Connections, HTTP_LIMITS, type HttpLimits, trackConnections } from './connections.ts';
import { type Exchange, type HttpOutcome, notFound, replyText, type Result } from './exchange.ts';
import { serveFile } from './file.ts';
import { pathOf } from './request.ts';
import { type InTurn, secured, tlsOf, tlsTurns } from './tls.ts';

export interface HttpOptions {
  links: Links;
  boot: FileBoot;
  port: number;
  log: Log;
  count: (outcome: HttpOutcome, bytes?: number) => void;
  limits?: Partial<HttpLimits>;
}

interface Context extends HttpOptions {
  poller: Poller;
  connections: Connections;
  inTurn: InTurn;
}

/** Each may write megabytes, so the poller looks at the time after every one. */
const SOCKETS_PER_BATCH = 1;
/** Requests that a client may send ahead of their answers. apt sends ten. */
const MAX_PIPELINED = 32;
const TLS_HANDSHAKE = 0x16;

export function httpService(options: HttpOptions): Service {
  return async (signal, ready) => {
    const poller = createPoller(SOCKETS_PER_BATCH);
    const connections = trackConnections({ ...HTTP_LIMITS, ...options.limits }, options.count);
    const context = { ...options, poller, connections, inTurn: tlsTurns() };
    try {
      await perInterface(options.links, (attachment) => listen(context, attachment))(signal, ready);
    } finally {
      await connections.drain();
      poller.close();
    }
  };
}

async function listen(context: Context, attachment: Attachment): Promise<() => void> {
  // Firmware may leave out Host. `connections` times silence, so Node's timer for that is off.
  const server = createServer({ requireHostHeader: false, keepAliveTimeout: 0 });
  // A client may shut its sending side after the request, and still want the answer.
  Object.assign(server, { httpAllowHalfOpen: true });
  server.on('request', (request, response) => receive(context, attachment, request, response));
  server.on('clientError', (error: NodeJS.ErrnoException, socket) => {
    if (error.code?.startsWith('HPE_')) {
      context.count('malformed');
      const answering = context.connections.of(socket as IncomingMessage['socket'])?.busy;
      if (socket.writable && !answering)
        socket.write('HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n');
    }
    socket.destroy();
  });
  const port = createTcpServer({ allowHalfOpen: true, noDelay: true }, (socket) =>
    accept(context, socket, (stream) => server.emit('connection', stream)),
  );
  await listenTcp(port, { interface: attachment.interface, port: context.port });
  // Such as running out of descriptors. The server goes on listening.
  port.on('error', (error) => context.log.warn({ error: messageOf(error) }, 'cannot accept a connection'));
  return () => void port.close();
}

/** TLS shares the port, so that no firewall needs a further rule. The first byte tells the two apart. */
function accept(
  { poller, connections, boot, count, inTurn }: Context,
  socket: Socket,
  serve: (stream: Socket) => void,
): void {
  // Node accepts one connection a turn, so each newcomer would wait for a turn of sending.
  poller.giveWay();
  const drop = (): void => void socket.destroy();
  socket.on('error', drop).once('end', drop);
  if (!connections.admit(socket)) return;
  socket.once('data', (start: Buffer) => {
    socket.off('end', drop).pause().unshift(start);
    if (start[0] === TLS_HANDSHAKE) inTurn(socket, () => begin(secured(socket, boot)));
    else begin(socket);
  });
  function begin(stream: Socket | undefined): void {
    if (!stream) return (count('refused'), drop());
    connections.alias(stream, socket);
    serve(stream);
    stream.resume();
  }
}

function receive(
  context: Context,
  attachment: Attachment,
  request: IncomingMessage,
  response: ServerResponse,
): void {
  const connection = context.connections.of(request.socket);
  if (!connection) return;
  const { client } = connection;
  const link = linkOf(client, attachment.links());
  if (!link || connection.requests >= MAX_PIPELINED) return connection.evict();

  const progressed = (): void => void (connection.activeAtMs = performance.now());
  progressed();
  connection.requests++;
  response.once('close', () => connection.requests--);

  const asked = {
    path: pathOf(request.url ?? ''),
    protocol: 'http',
    client,
    link,
    tls: tlsOf(request),
  } as const;
  const run = (): void => void answer(context, { request, response, asked, progressed });
  // What a machine may fetch is decided when it is this request's turn, not while it queues.
  if (response.socket) run();
  else response.once('socket', () => process.nextTick(run));
}

async function answer(context: Context, exchange: Exchange): Promise<void> {
  const { response, asked } = exchange;
  try {
    const { outcome, bytes } = await dispatch(context, exchange);
    context.count(outcome, bytes);
  } catch (error) {
    context.count('failed');
    context.log.warn({ client: asked.client, error: messageOf(error) }, 'an HTTP request failed');
    if (response.headersSent) response.destroy();
    else replyText(response, 503, "the request failed; see the agent's log", { 'Retry-After': 5 });
  }
}

function dispatch({ boot, poller }: Context, exchange: Exchange): Result | Promise<Result> {
  switch (exchange.request.method) {
    case 'GET':
    case 'HEAD': {
      const file = boot.open(exchange.asked);
      return file ? serveFile(exchange, file, poller) : notFound(exchange.response);
    }
    case 'POST':
      return takeReport(exchange, boot);
    default:
      replyText(exchange.response, 405, 'only GET, HEAD and POST are served', { Allow: 'GET, HEAD, POST' });
      return { outcome: 'refused' };
  }
}

/** POST: an installer's report. */
async function takeReport(exchange: Exchange, boot: FileBoot): Promise<Result> {
  const body = await readBody(exchange);
  if (body === undefined) return { outcome: 'aborted' };
  const report = (): string | boolean => boot.report(exchange.asked, body);
  const share = boot.shareOfReport?.(exchange.asked);
  const answer = share ? await share(report) : report();
  if (answer === false) return notFound(exchange.response);
  if (answer === true) exchange.response.writeHead(204).end();
  else
    exchange.response
      .writeHead(200, { 'Content-Type': 'text/plain', 'Content-Length': Buffer.byteLength(answer) })
      .end(answer);
  return { outcome: 'reported' };
}

/** The start of the body, once all of it has come. Nothing if the client leaves first. */
function readBody({ request, progressed }: Exchange): Promise<string | undefined> {
  const kept: Buffer[] = [];
  let length = 0;
  return new Promise((resolve) => {
    request.on('data', (chunk: Buffer) => {
      if (length < LIMITS.reportBytes) kept.push(chunk);
      length += chunk.length;
      progressed();
    });
    request.once('end', () => resolve(Buffer.concat(kept).toString('utf8', 0, LIMITS.reportBytes)));
    request.once('close', () => resolve(undefined));
  });
}
