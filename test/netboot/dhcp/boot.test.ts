import { describe, expect, test } from 'vitest';
import { PROBE_MARK } from '../../../agent/netboot/dhcp/client.ts';
import { addressOption, OPTION, textOption } from '../../../agent/netboot/dhcp/options.ts';
import { captured, CAPTURED_MAC } from './captures.ts';
import { type Fields, ip, mac, message, newSite, RANGE, SERVER } from './responder.ts';

const NODE = [{ name: 'node-1', macs: [CAPTURED_MAC] }];
const URL = `http://${SERVER}:8069`;

describe('as the server', () => {
  test('names the loader in the header, and does not send firmware to port 4011', async () => {
    const site = newSite([RANGE], NODE);
    const offer = await site.send(captured('ovmf-firmware-discover'));
    expect(offer).toMatchObject({
      siaddr: SERVER,
      file: 'amd64-uefi-pxe',
      broadcast: true,
      to: '255.255.255.255:68',
    });
    expect(offer?.options.has(OPTION.vendorClass)).toBe(false);
    expect(site.sightings).toEqual([{ mac: CAPTURED_MAC, kind: 'offered', file: 'amd64-uefi-pxe' }]);
  });

  test('gives iPXE the script instead of the loader, and tells it not to wait for a proxy', async () => {
    const offer = await newSite([RANGE], NODE).send(captured('seabios-undionly-discover'));
    expect(offer?.file).toBe(`${URL}/amd64-bios-ipxe`);
    expect(offer?.options.get(OPTION.ipxe)).toEqual(Buffer.of(176, 1, 1));
  });

  test('gives an unknown machine an address but no file', async () => {
    const offer = await newSite().send(captured('ovmf-ipxe-discover'));
    expect(offer).toMatchObject({ type: 'offer', file: '', siaddr: '0.0.0.0' });
    expect(offer?.options.has(OPTION.ipxe)).toBe(false);
  });

  test('lets an unknown machine be discovered where there is no address for it', async () => {
    const site = newSite([{ dhcp: 'server' }]);
    expect(await site.send(captured('ovmf-firmware-discover'))).toBeUndefined();
    expect(site.asked).toMatchObject([{ mac: CAPTURED_MAC }]);
  });
});

test.each([RANGE, { dhcp: 'proxy' }])('HTTP boot gets HTTPClient and a URL from $dhcp', async (network) => {
  const offer = (await newSite([network], NODE).send(captured('ovmf-http-firmware-discover')))!;
  expect(textOption(offer.options, OPTION.vendorClass)).toBe('HTTPClient');
  expect([offer.file, textOption(offer.options, OPTION.bootFile)]).toEqual(
    Array(2).fill(`${URL}/amd64-uefi-http`),
  );
});

describe('as a proxy', () => {
  test.each([
    ['ovmf-firmware-discover', undefined],
    ['seabios-ipxerom-discover', '060108ff'],
  ])('offers %s no address, and option 43 as %s', async (name, pxeOptions) => {
    const offer = (await newSite([{}], NODE).send(captured(name)))!;
    expect(offer).toMatchObject({
      type: 'offer',
      yiaddr: '0.0.0.0',
      siaddr: SERVER,
      to: '255.255.255.255:68',
    });
    expect(textOption(offer.options, OPTION.vendorClass)).toBe('PXEClient');
    expect(offer.options.get(OPTION.uuid)).toEqual(captured(name).options.get(OPTION.uuid));
    expect(offer.options.get(OPTION.vendorSpecific)?.toString('hex')).toBe(pxeOptions);
    expect(offer.options.has(OPTION.leaseTime)).toBe(false);
  });

  test.each([
    ['ovmf-proxy-firmware-request-4011', 4011, 'amd64-uefi-pxe', undefined],
    ['ovmf-proxy-ipxe-request-4011', 68, `${URL}/amd64-uefi-ipxe`, undefined],
    ['seabios-proxy-ipxerom-request-4011', 68, `${URL}/amd64-bios-ipxe`, '060108470480020000ff'],
  ])('answers %s at its source port', async (name, port, file, pxeOptions) => {
    const ack = await newSite([{}], NODE).send(captured(name), 4011, { address: '192.0.2.111', port });
    expect(ack).toMatchObject({ type: 'ack', file, siaddr: SERVER, to: `192.0.2.111:${port}` });
    expect(ack?.options.get(OPTION.vendorSpecific)?.toString('hex')).toBe(pxeOptions);
  });

  test('is silent to unknown machines, to plain clients and to requests for a lease', async () => {
    expect(await newSite([{}]).send(captured('ovmf-firmware-discover'))).toBeUndefined();
    const site = newSite([{}], NODE);
    expect(await site.send(captured('linux-udhcpc-discover'))).toBeUndefined();
    expect(await site.send(captured('ovmf-firmware-request'))).toBeUndefined();
    expect(site.asked).toEqual([]);
  });

  test("notes that a client took another server's lease", async () => {
    const site = newSite([{}], NODE);
    await site.send(message('request', CAPTURED_MAC, { requested: '192.0.2.9', server: '192.0.2.2' }));
    expect(site.sightings).toEqual([
      { mac: CAPTURED_MAC, kind: 'leased-elsewhere', address: '192.0.2.9', server: '192.0.2.2' },
    ]);
  });
});

test('dhcp: none answers nothing', async () => {
  expect(await newSite([{ dhcp: 'none' }], NODE).send(captured('ovmf-firmware-discover'))).toBeUndefined();
});

describe('behind a relay', () => {
  const FAR = { dhcp: 'server', subnet: '198.51.100.0/25', range: '198.51.100.50-198.51.100.50' };
  const giaddr = '198.51.100.1';

  test('the relay picks the network, and gets the reply with its option last', async () => {
    const option: [number, Buffer] = [OPTION.relayAgent, Buffer.of(1, 1, 7)];
    const offer = (await newSite([RANGE, FAR]).send(
      message('discover', mac(1), { giaddr, options: [option] }),
    ))!;
    expect(offer).toMatchObject({ yiaddr: '198.51.100.50', giaddr, to: `${giaddr}:67` });
    expect(addressOption(offer.options, OPTION.netmask)).toBe('255.255.255.128');
    expect([...offer.options].at(-1)).toEqual(option);
  });

  test.each(['203.0.113.1', '192.0.2.9'])('a relay at %s names the subnet in option 82.5', async (giaddr) => {
    const options: [number, Buffer][] = [[OPTION.relayAgent, Buffer.of(1, 1, 7, 5, 4, 198, 51, 100, 0)]];
    const site = newSite([RANGE, FAR]);
    expect(await site.send(message('discover', mac(1), { giaddr, options }))).toMatchObject({
      yiaddr: '198.51.100.50',
      to: `${giaddr}:67`,
    });
    expect(await site.lease(mac(1), { giaddr, options })).toBe('198.51.100.50');
  });

  test('a NAK asks the relay to broadcast', async () => {
    const reply = await newSite([RANGE, FAR]).send(
      message('request', mac(1), { giaddr, requested: '192.0.2.150' }),
    );
    expect(reply).toMatchObject({ type: 'nak', broadcast: true, to: `${giaddr}:67` });
  });

  test('one MAC can hold a lease on each network', async () => {
    const site = newSite([RANGE, FAR]);
    const addresses = [await site.lease(mac(1)), await site.lease(mac(1), { giaddr })];
    expect(site.store.list().map(({ address }) => address)).toEqual(addresses);
  });

  test('an unlisted relay, and an unlisted local network, get no answer', async () => {
    const site = newSite([FAR]);
    expect(await site.send(message('discover', mac(1), { giaddr: '203.0.113.1' }))).toBeUndefined();
    expect(await site.send(message('discover', mac(1)))).toBeUndefined();
  });

  test("a proxy's offer asks the relay to broadcast, though iPXE did not", async () => {
    const request = { ...captured('ovmf-ipxe-discover'), giaddr: ip(giaddr) };
    const offer = await newSite([{ subnet: FAR.subnet }], NODE).send(request);
    expect(request.broadcast).toBe(false);
    expect(offer).toMatchObject({ yiaddr: '0.0.0.0', broadcast: true, to: `${giaddr}:67` });
  });

  test('a proxy is reached on port 4011 directly', async () => {
    const request = { ...captured('ovmf-proxy-firmware-request-4011'), ciaddr: ip('198.51.100.9') };
    const site = newSite([RANGE, { subnet: FAR.subnet }], NODE);
    const ack = await site.send(request, 4011, { address: '198.51.100.9', port: 4011 });
    expect(ack).toMatchObject({ file: 'amd64-uefi-pxe', to: '198.51.100.9:4011' });
  });
});

test('a probe is answered like firmware, and leaves no trace', async () => {
  const site = newSite([RANGE], NODE);
  const fields: Fields = {
    options: [...captured('ovmf-firmware-discover').options, [OPTION.probe, Buffer.from(PROBE_MARK)]],
  };
  const offer = await site.send(message('discover', CAPTURED_MAC, fields), 67, {
    address: SERVER,
    port: 40_000,
  });
  expect(offer).toMatchObject({ file: 'amd64-uefi-pxe', to: '255.255.255.255:40000' });
  expect(await site.lease(CAPTURED_MAC, fields)).toBe(offer?.yiaddr);
  expect([site.leaseWriter().bindings.sweep(), site.store.list(), site.sightings]).toEqual([[], [], []]);
  expect(new Set(site.asked.map(({ probe }) => probe))).toEqual(new Set([true]));
  expect(site.recorded).toEqual([]);
  await site.send(captured('ovmf-firmware-discover'));
  expect(site.recorded).toMatchObject([{ mac: CAPTURED_MAC, probe: false }]);
});
