import { describe, expect, test } from 'vitest';
import type { Ipv4 } from '../../agent/lib/ipv4.ts';
import { inspectNetworks, stateOf, watchLinks } from '../../agent/netboot/links.ts';
import { logTo, parseNetworks } from './dhcp/parts.ts';
import { createNamespace } from '../lab/network.ts';
import { local, script } from '../lab/process.ts';

function state(network: object, addresses: string[], up = true) {
  const own = addresses
    .map((text) => text.split('/'))
    .map(([ip, bits]) => ({ address: ip as Ipv4, prefix: +bits! }));
  return stateOf(parseNetworks([{ interface: 'lan', ...network }])[0]!, {
    name: 'lan',
    index: 2,
    mtu: 1500,
    up,
    addresses: own,
  });
}

describe('the link of a network', () => {
  const several = ['169.254.7.7/16', '203.0.113.1/24', '192.0.2.1/25'];

  test.each([
    [{}, '203.0.113.1', '203.0.113.0', false],
    [{ dhcp: 'server', range: '192.0.2.10-192.0.2.20' }, '192.0.2.1', '192.0.2.0', false],
    [{ router: '192.0.2.9' }, '192.0.2.1', '192.0.2.0', false],
    [{ subnet: '192.0.2.0/25' }, '192.0.2.1', '192.0.2.0', false],
    [{ subnet: '198.51.100.0/24' }, '203.0.113.1', '198.51.100.0', true],
  ])('%j is served from %s', (network, address, subnet, relayed) => {
    expect(state(network, several).link).toMatchObject({ address, subnet: { address: subnet }, relayed });
    expect(state(network, several).problem).toBeUndefined();
  });

  test('says why there is none', () => {
    expect(state({}, []).problem).toContain('lan has no IPv4 address');
    expect(state({}, several, false).problem).toContain('lan is down');
    expect(state({}, several, false).link).toBeUndefined();
  });

  test('is kept, with a warning, when the range lies outside the subnet', () => {
    const { link, problem } = state({ dhcp: 'server', range: '192.0.2.100-192.0.2.200' }, several);
    expect(link?.address).toBe('192.0.2.1');
    expect(problem).toContain('reaches outside 192.0.2.0/25');
  });
});

test('a new config takes effect at once, and a reason is logged once', () => {
  const lines: Record<string, unknown>[] = [];
  const missing = { interface: 'pxelet-absent' };
  const links = watchLinks(
    parseNetworks([missing]),
    logTo((line) => lines.push(line)),
  );
  let changes = 0;
  links.onChange(() => changes++, new AbortController().signal);
  expect(links.current()).toEqual([]);
  links.reconfigure(parseNetworks([missing, { interface: 'lo' }]));
  links.reconfigure(parseNetworks([missing, { interface: 'lo' }]));
  expect(links.current()).toMatchObject([{ address: '127.0.0.1', index: 1, subnet: { prefix: 8 } }]);
  expect(changes).toBe(1);
  expect(lines.map(({ message }) => message)).toEqual(['network not served', 'serving network']);
});

test('a subnet stands for the interface that has an address in it', () => {
  const [found, absent] = inspectNetworks(
    parseNetworks([{ interface: '127.0.0.0/8' }, { interface: '198.51.100.0/24' }]),
  );
  expect(found.link).toMatchObject({ address: '127.0.0.1', network: { interface: 'lo' } });
  expect(absent.problem).toMatch(/^no interface has an address in 198.51.100.0\/24/);
});

test('follows an interface without carrier through its changes, and through a lack of descriptors', async () => {
  const host = await createNamespace('links');
  const watch = script(new URL('watch-links.ts', import.meta.url), '[{"interface":"lan"}]');
  // nsenter does not remount /sys, so /sys still shows the host's interfaces.
  const watcher = local.start([
    'nsenter',
    `--net=/run/netns/${host.name}`,
    'prlimit',
    '--nofile=256',
    ...watch,
  ]);
  const create = (index: number) => [
    `link add lan index ${index} type veth peer name unplugged`,
    'address add 192.0.2.1/24 dev lan',
    'link set lan up',
  ];
  await watcher.waitFor('links: []');
  await host.ip(...create(40));
  await watcher.waitFor('links: [192.0.2.1 mtu 1500 index 40]');
  await host.ip('link set lan mtu 1400', 'address flush dev lan', 'address add 192.0.2.2/24 dev lan');
  await watcher.waitFor('links: [192.0.2.2 mtu 1400 index 40]');

  const seen = watcher.output().length;
  watcher.signal('SIGUSR2');
  await watcher.waitFor(/EMFILE.*\n/);
  expect(watcher.output().slice(seen)).not.toContain('links: [');
  watcher.signal('SIGUSR2');
  await host.ip('link delete lan', ...create(50));
  await watcher.waitFor('links: [192.0.2.1 mtu 1500 index 50]');
});
