import type { Socket } from 'node:net';
import type { Poller } from './poller.ts';
import { lastError, libc, setOption, systemError } from './sockets.ts';

export interface FileSending {
  poller: Poller;
  /** It must have nothing left to write, and be given nothing until this is done. */
  socket: Socket;
  /** Sent with sendfile(2) if it has a descriptor, and else through `read`. */
  content: { fd?: number; read(position: number, length: number, scratch: Buffer): Buffer };
  start: number;
  end: number;
  progressed: () => void;
}

/**
 * A cold file is read from the disk within the call, and the event loop waits for it. Equal shares also keep
 * the clients of one file at about the same place in it, where it is cached.
 */
const BYTES_PER_CALL = 2 << 20;
const IPPROTO_TCP = 6;
const TCP_CORK = 3;
const MSG_NOSIGNAL = 0x4000;
const PEER_GONE = new Set(['EPIPE', 'ECONNRESET', 'ETIMEDOUT', 'EHOSTUNREACH', 'ENETUNREACH']);

const offset = new BigInt64Array(1);
const scratch = Buffer.allocUnsafeSlow(128 << 10);

/**
 * Writes part of a file straight to a TCP socket, as fast as the peer takes it, and holds none of it in
 * memory meanwhile. False if the connection ends first.
 */
export function sendFile({ poller, socket, content, start, end, progressed }: FileSending): Promise<boolean> {
  // Node has no public way to a socket's descriptor.
  const fd = (socket as unknown as { _handle?: { fd: number } })._handle?.fd;
  if (fd === undefined || socket.destroyed) return Promise.resolve(false);
  let position = start;
  let fileFd = content.fd;

  const write = (): number => {
    if (fileFd === undefined) {
      const bytes = content.read(position, Math.min(scratch.length, end - position), scratch);
      return libc.send(fd, bytes, bytes.length, MSG_NOSIGNAL);
    }
    offset[0] = BigInt(position);
    return libc.sendfile(fd, fileFd, offset, Math.min(BYTES_PER_CALL, end - position));
  };

  /** Nothing while there is more to send. */
  const step = (): boolean | undefined => {
    // Once Node has closed the descriptor, its number may be another connection's.
    if (socket.destroyed) return false;
    const written = write();
    if (written > 0) {
      position += written;
      progressed();
      return position === end ? true : undefined;
    }
    const code = written < 0 ? lastError() : 'EOF';
    if (code === 'EAGAIN' || code === 'EINTR') return undefined;
    if (PEER_GONE.has(code)) return false;
    if (fileFd === undefined) throw systemError('send', code);
    // A file system or a sandbox without sendfile. If it is the file that is at fault, reading it says so.
    fileFd = undefined;
    return undefined;
  };

  return new Promise((resolve, reject: (error: Error) => void) => {
    const finish = (): void => {
      stop();
      if (!socket.destroyed) setOption(fd, IPPROTO_TCP, TCP_CORK, 0);
      socket.off('close', closed);
    };
    const closed = (): void => {
      finish();
      resolve(false);
    };
    const stop = poller.watch(fd, 'writable', () => {
      try {
        const sent = step();
        if (sent === undefined) return;
        resolve(sent);
      } catch (error) {
        reject(error as Error);
      }
      finish();
    });
    // Only full segments until the end.
    setOption(fd, IPPROTO_TCP, TCP_CORK, 1);
    socket.once('close', closed);
  });
}
