import { type Hub, MAC, type Site } from '../../hub/fleet.ts';
import { connect, createNamespace } from '../../lab/network.ts';
import { script } from '../../lab/process.ts';
import { capturedBytes } from '../../netboot/dhcp/captures.ts';

/** A link to the hub, and a provisioning network with one machine on it. */
export async function siteWithLan(hub: Hub) {
  const [uplink, machine] = [await hub.addUplink(), await createNamespace('machine')];
  await connect(uplink.host, { name: 'eth1', address: '192.0.2.2/24' }, machine, {
    name: 'eth0',
    address: '192.0.2.50/24',
  });
  const config = { networks: [{ interface: 'eth1', dhcp: 'server', range: '192.0.2.100-192.0.2.200' }] };
  const fetch = (...args: string[]) => machine.run(['curl', '-fsS', '--noproxy', '*', ...args]);
  const bootScript = (site: Site) =>
    fetch(`http://192.0.2.2:${site.httpPort}/${MAC.replaceAll(':', '')}/boot.ipxe`);
  async function install(site: Site) {
    const text = await bootScript(site);
    await fetch(/^kernel .*?(http:\S+)/m.exec(text)![1]);
    await fetch('-X', 'POST', /done=(\S+)/.exec(text)![1]);
    return text;
  }
  const discover = capturedBytes('seabios-ipxerom-discover').toString('hex');
  const ask = script(
    new URL('../../netboot/dhcp/ask.ts', import.meta.url),
    'eth0',
    '68',
    '255.255.255.255',
    '67',
    discover,
  );
  return { options: { uplink, config }, fetch, bootScript, install, askToBoot: () => machine.start(ask) };
}

export const INSTALLER = { boot: { kernel: { path: 'kernel' }, args: ['done={{ urls.done }}'] } };
