/** The configured interfaces, and the ports on them. */
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { createServer } from 'node:net';
import type { Config } from '../../api/config.ts';
import { networkConcerns } from '../../daemon/concerns.ts';
import { codeOf, messageOf } from '../../lib/errors.ts';
import { openBound } from '../../lib/linux/sockets.ts';
import { PROXY_PORT, SERVER_PORT } from '../../netboot/dhcp/codec.ts';
import { fault, type Finding, findingOf, linksOf, ok, orOk, skipped, type Subject } from './check.ts';

const TFTP_PORT = 69;
const DHCP_PORTS = { server: [SERVER_PORT], proxy: [SERVER_PORT, PROXY_PORT], none: [] };

/** Reads the config and the interfaces itself, so that it works before the agent has ever run. */
export function checkInterfaces(subject: Subject): Finding[] {
  const concerns = networkConcerns(subject.config.networks);
  const sound = linksOf(subject)
    .filter(({ network }) => !concerns.some((concern) => concern.subject === network.interface))
    .map(({ network: { interface: name, dhcp }, address, subnet }) =>
      ok(`${name} has ${address}, for ${subnet.address}/${subnet.prefix} with "dhcp: ${dhcp}"`),
    );
  return [...concerns.map(findingOf), ...sound];
}

interface Port {
  /** The part of the agent that listens on it. */
  part: string;
  protocol: 'UDP' | 'TCP';
  port: number;
  /** None for the admin port, which has an address instead. */
  interface?: string;
}

export async function checkPorts(subject: Subject): Promise<Finding[]> {
  const { config, agent, silence } = subject;
  if (silence)
    return [skipped('the agent may hold its ports itself', 'fix the fault that the check "agent" reports')];
  const served = linksOf(subject).flatMap(({ network: { interface: name, dhcp } }): Port[] => [
    ...DHCP_PORTS[dhcp].map((port): Port => ({ part: 'dhcp', protocol: 'UDP', port, interface: name })),
    { part: 'tftp', protocol: 'UDP', port: TFTP_PORT, interface: name },
    { part: 'http', protocol: 'TCP', port: config.http.port, interface: name },
  ]);
  const ports = new Map(served.map((port) => [JSON.stringify(port), port]));
  ports.set('admin', { part: 'admin', protocol: 'TCP', port: config.admin.listen.port });

  const findings: Finding[] = [];
  for (const port of ports.values()) {
    // A part that runs holds its ports itself. One that fails has let go of them all.
    if (agent?.status.parts.some(({ name, ready }) => name === port.part && ready)) continue;
    await tryPort(port, config).catch((error: unknown) => findings.push(refusal(port, error)));
  }
  return orOk(
    findings,
    agent ? 'no other program has a port that the agent needs' : "the agent's ports are free",
  );
}

async function tryPort({ protocol, port, interface: name }: Port, { admin }: Config): Promise<void> {
  if (name) return closeSync(openBound(protocol, { interface: name, port }));
  const server = createServer().listen(admin.listen);
  await once(server, 'listening');
  await once(server.close(), 'close');
}

function refusal({ part, protocol, port, interface: name }: Port, error: unknown): Finding {
  const what = `${protocol} port ${port}${name ? ` of ${name}` : ''}`;
  if (codeOf(error) === 'EACCES') return skipped(`no permission to test ${what}`, 'run this as root');
  if (codeOf(error) !== 'EADDRINUSE')
    return fault(`${what} cannot be used: ${messageOf(error)}`, 'correct the config');
  const otherwise: Record<string, string> = {
    dhcp: 'set "dhcp: none" and let it name the boot file',
    tftp: `configure it not to listen on ${name}`,
    http: 'change http.port',
    admin: 'change admin.listen',
  };
  const find = `ss -lnp --${protocol.toLowerCase()} sport = :${port}`;
  return fault(`another program has ${what}`, `find it with "${find}"; stop it, or ${otherwise[part]}`);
}
