/** A TCP relay in front of the real API server, which a test can make slow or treacherous. */
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ApiServer } from '../lab/apiserver.ts';
import { defer, tempDir } from '../lab/cleanup.ts';

export async function startRelay(api: ApiServer, kubeconfig = api.kubeconfig) {
  const open = new Set<Socket>();
  const doomed = new Set<Socket>();
  const state = { connections: 0, bytesDown: 0, pauseMsPerKiB: 0, gate: Promise.resolve() };

  async function passDown(upstream: Socket, socket: Socket) {
    for await (const chunk of upstream) {
      await state.gate;
      state.bytesDown += chunk.length;
      for (let at = 0; at < chunk.length; at += 1024) {
        if (state.pauseMsPerKiB > 0) await sleep(state.pauseMsPerKiB);
        socket.write(chunk.subarray(at, at + 1024));
      }
    }
    socket.end();
  }

  const server = createServer({ noDelay: true }, (socket) => {
    const upstream = connect(api.port, '127.0.0.1');
    state.connections++;
    open.add(socket);
    socket.on('data', (chunk) => (doomed.has(socket) ? socket.resetAndDestroy() : upstream.write(chunk)));
    socket.on('error', () => socket.destroy());
    socket.on('close', () => open.delete(socket) && upstream.destroy());
    passDown(upstream, socket).catch(() => socket.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => [server.close(), open.forEach((socket) => socket.destroy())]);

  const file = join(tempDir('relay'), 'kubeconfig');
  const url = `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
  writeFileSync(file, readFileSync(kubeconfig, 'utf8').replace(api.url, url));
  return Object.assign(state, {
    kubeconfig: file,
    open,
    /** Like a NAT that has forgotten them: the present connections are reset when they are next used. */
    forget: () => open.forEach((socket) => doomed.add(socket)),
    /** Keeps all answers back until the result is called. */
    hold() {
      let release = () => {};
      state.gate = new Promise((resolve) => (release = resolve));
      return release;
    },
  });
}
