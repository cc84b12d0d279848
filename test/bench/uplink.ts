/** What crosses a site's uplink. */
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { serve } from '../assets/asset-store.ts';
import { type Lan, SERVER_NETWORK } from '../lab/lan.ts';
import { whileIn } from '../lab/network.ts';
import type { Host } from '../lab/process.ts';

/** Counts from now on the IP packets of the interface `wan`, both ways: headers, TLS and acknowledgements too. */
export async function countWanBytes(host: Host): Promise<() => Promise<number>> {
  const chain = (hook: string, match: string) =>
    `chain ${hook} { type filter hook ${hook} priority 0; ${match} wan counter; };`;
  await host.run(['nft', `table ip wan { ${chain('input', 'iifname')} ${chain('output', 'oifname')} }`]);
  return async () => {
    const counters = await host.run(['nft', 'list table ip wan']);
    return [...counters.matchAll(/bytes (\d+)/g)].reduce((sum, [, bytes]) => sum + Number(bytes), 0);
  };
}

/** A web server on the site's router, which every box can reach. */
export async function startMirror(lan: Lan) {
  const files = new Map<string, Buffer>();
  const sent: { to: string; bytes: number }[] = [];
  function answer(request, response): void {
    const file = files.get(request.url.slice(1))!;
    sent.push({ to: request.socket.remoteAddress, bytes: file.length });
    response.writeHead(200, { 'content-length': file.length }).end(file);
  }
  const { url } = await whileIn(lan.switch, () => serve(answer, undefined, SERVER_NETWORK.router));
  return {
    /** Gives the file's source, for a PXE. */
    publish(path: string) {
      const file = readFileSync(path);
      const sha256 = createHash('sha256').update(file).digest('hex');
      files.set(sha256, file);
      return { url: `${url}/${sha256}`, sha256 };
    },
    sentBytes(agentAddress: string) {
      const total = (parts: typeof sent) => parts.reduce((sum, { bytes }) => sum + bytes, 0);
      const toAgent = total(sent.filter(({ to }) => to === agentAddress));
      if (toAgent === 0) throw new Error('the agent has downloaded nothing, so there is nothing to count');
      return { toAgent, toOthers: total(sent) - toAgent };
    },
  };
}
