import { type Host, script } from '../lab/process.ts';

/** Asks DHCP every 10 ms during `work`. Gives how long each answer took, in milliseconds, the quickest first. */
export async function dhcpLatencies(host: Host, work: () => Promise<unknown>): Promise<number[]> {
  const client = host.start(script(new URL('load/latency.ts', import.meta.url)));
  await client.waitFor('\n');
  await work();
  return (await client.stop()).stdout
    .trim()
    .split('\n')
    .map(Number)
    .sort((a, b) => a - b);
}
