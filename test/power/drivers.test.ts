/** Each driver against its simulator, on loopback. Wake-on-LAN needs a network: see test/e2e/power.test.ts. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { createNodeUnits } from '../../agent/power/drivers/node-unit.ts';
import { createSwitches, PATIENCE } from '../../agent/power/switches.ts';
import { emptyChassis, LOGIN, loginSecret, startIpmi } from '../lab/bmc.ts';
import { tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { local } from '../lab/process.ts';
import { startRedfish } from '../lab/redfish.ts';
import { tool } from '../lab/tools.ts';
import { machine, pxe, startSite, type TestSite } from '../site/lone-agent.ts';

async function siteWith(power: object, login = LOGIN, config = {}) {
  const site = await startSite(config);
  await site.apply(loginSecret(login), pxe({ machines: [machine(1, { power })] }));
  return site;
}

function switchOf(site: TestSite, patience = {}) {
  const switches = createSwitches(site.site(), createNodeUnits(site.site()), {
    ...PATIENCE,
    pauseMs: 20,
    ...patience,
  });
  return switches(site.site().machines.index().byName.get('node-1')!);
}

const faultOf = async (site: TestSite) => (await site.ask().checkPower())[0].fault;

describe('Redfish', () => {
  test("DMTF's own client accepts the simulator", async () => {
    const chassis = emptyChassis();
    const bmc = await startRedfish(chassis);
    const redfishtool = (...args: string[]) =>
      local.run(
        [
          tool('redfishtool'),
          '-r',
          bmc.host,
          '-S',
          'Always',
          '-T',
          '60',
          '-u',
          LOGIN.username,
          '-p',
          LOGIN.password,
          'Systems',
          '-1',
          ...args,
        ],
        { env: { no_proxy: '*', NO_PROXY: '*' } },
      );
    await redfishtool('setBootOverride', 'Once', 'Pxe');
    await redfishtool('reset', 'ForceOff');
    expect(JSON.parse(await redfishtool('get'))).toMatchObject({
      PowerState: 'Off',
      Boot: { BootSourceOverrideTarget: 'Pxe' },
    });
  });

  test('waits for slow changes, and cycles with the reset types that there are', async () => {
    const chassis = emptyChassis();
    const bmc = Object.assign(await startRedfish(chassis), { changeMs: 700 });
    // Without a path, the address means the only system.
    const power = switchOf(await siteWith({ ...bmc.power, address: `redfish://${bmc.host}` }));
    await power.turn('off');
    await power.turn('off');
    expect(chassis.changes).toEqual(['off']);
    await power.turn('on');
    await power.netboot();
    await power.cycle();
    bmc.resetTypes = ['On', 'ForceOff'];
    await power.cycle();
    expect(await power.status()).toBe('on');
    expect(chassis.changes.join(' ')).toBe('off on off on off on');
    expect(bmc.boot.BootSourceOverrideTarget).toBe('Pxe');
    bmc.refusesOverride = 'openly';
    await expect(power.netboot()).rejects.toThrow('HTTP 400: BootSourceOverrideEnabled is read-only');
    bmc.refusesOverride = 'quietly';
    await expect(power.netboot()).rejects.toThrow('did not take the boot override');
  });

  test.each(['usesTasks', 'usesActionInfo', 'usesSettings', 'usesWeakEtag', 'movedTo', 'busyFor'])(
    'boots a service with %s from the network, with one restart',
    async (trait) => {
      const chassis = emptyChassis();
      const bmc = Object.assign(await startRedfish(chassis), { resetTypes: ['On', 'PowerCycle'] });
      bmc[trait] = { movedTo: `//${bmc.host}/moved`, busyFor: 2 }[trait] ?? true;
      const power = switchOf(await siteWith(bmc.power));
      await power.netboot();
      await power.cycle();
      expect([bmc.boot.BootSourceOverrideTarget, chassis.changes]).toEqual(['Pxe', ['off', 'on']]);
    },
  );

  test('reports a task that fails, follows no redirect to another service, and picks no system of two', async () => {
    const [bmc, other] = [await startRedfish(emptyChassis()), await startRedfish(emptyChassis())];
    const site = await siteWith({ address: `redfish://${bmc.host}`, secret: 'bmc', insecure: true });
    Object.assign(bmc, { usesTasks: true, refusesOverride: 'openly' });
    await expect(switchOf(site).netboot()).rejects.toThrow(
      'HTTP 400: BootSourceOverrideEnabled is read-only',
    );
    bmc.systems = 2;
    expect(await faultOf(site)).toContain('has 2 systems');
    bmc.movedTo = `https://${other.host}`;
    expect(await faultOf(site)).toContain(`redirects to https://${other.host}:`);
    expect(other.requests).toEqual([]);
    bmc.movedTo = '/again';
    expect(await faultOf(site)).toContain('HTTP 301');
  });

  test('sends no password to a certificate that is unknown or has changed', async () => {
    const bmc = await startRedfish(emptyChassis());
    const { fingerprint, ...unpinned } = bmc.power;
    const site = await siteWith(unpinned);
    const shown = fingerprint.replace(/(?<!sha256):/g, '').toLowerCase();
    expect(await faultOf(site)).toMatch(new RegExp(`is not trusted .* ${shown}$`));
    await site.apply(pxe({ machines: [machine(1, { power: bmc.power })] }));
    await bmc.changeCertificate();
    expect(await faultOf(site)).toContain('has changed');
    expect([bmc.requests, bmc.wrongLogins]).toEqual([[], 0]);
    await site.apply(pxe({ machines: [machine(1, { power: { ...unpinned, insecure: true } })] }));
    expect(await faultOf(site)).toBeUndefined();
  });

  test('with no answer, a read is tried three times and a restart once', async () => {
    const chassis = emptyChassis();
    const bmc = Object.assign(await startRedfish(chassis), { hangsOn: /Reset/ });
    const power = switchOf(await siteWith(bmc.power), { callMs: 3000 });
    await expect(power.cycle()).rejects.toThrow('gave no answer in 3 s');
    expect(chassis.changes).toEqual(['off', 'on']);
    Object.assign(bmc, { hangsOn: /GET/, requests: [] });
    await expect(power.status()).rejects.toThrow('gave no answer');
    expect(bmc.requests).toHaveLength(3);
  });

  test('a wrong password is tried once, for all machines of a BMC and through a restart, and again only when someone asks', async () => {
    const bmc = await startRedfish(emptyChassis());
    const site = await siteWith(bmc.power, { ...LOGIN, password: 'mistyped' });
    await site.apply(pxe({ machines: [1, 2, 3].map((n) => machine(n, { power: bmc.power })) }));
    const faults = [await faultOf(site), await faultOf(site)];
    await site.restart();
    faults.push(await faultOf(site));
    expect(faults).toEqual(Array(3).fill(expect.stringContaining('refuses the login')));
    expect(bmc.wrongLogins).toBe(1);
    await expect(site.ask().power('node-1', 'status')).rejects.toThrow('refuses the login');
    expect(bmc.wrongLogins).toBe(2);
    await site.apply(loginSecret({ ...LOGIN, password: `${LOGIN.password}\n` }));
    expect(await faultOf(site)).toBeUndefined();
    expect(JSON.stringify([faults, site.logs, site.ask().machines()])).not.toMatch(/mistyped|pass;word/);
  });
});

test('IPMI switches, and tells a wrong login from silence', async () => {
  const chassis = emptyChassis(false);
  const bmc = await startIpmi(chassis);
  const site = await siteWith(bmc.power);
  expect(await site.ask().power('node-1', 'cycle')).toEqual({ machine: 'node-1', state: 'on', armed: true });
  await switchOf(site).netboot();
  await site.ask().power('node-1', 'cycle');
  await eventually(() => expect(chassis.changes).toEqual(['on', 'off', 'on']));
  expect([(await site.ask().power('node-1', 'off')).state, chassis.isOn(), bmc.boot]).toEqual([
    'off',
    false,
    'pxe',
  ]);

  for (const wrong of [{ password: 'mistyped' }, { username: 'nobody' }]) {
    await site.apply(loginSecret({ ...LOGIN, ...wrong }));
    expect(await faultOf(site)).toContain('refuses the login');
  }
  await site.apply(loginSecret());
  await bmc.sim.stop();
  // With no session the request was not sent, so even a restart may be tried again.
  await expect(switchOf(site, { tries: 1 }).cycle()).rejects.toMatchObject({
    kind: 'unavailable',
    message: expect.stringContaining('does not answer IPMI'),
  });
});

test("a command is one of the config's, gets its argument as text, and is ended at the timeout", async () => {
  const dir = tempDir('pdu');
  const program = join(dir, 'pdu');
  const script = `echo "$@" >>${dir}/calls; case $1 in status) echo ON;; off) echo hunter2 >&2; exit 3;; netboot) sleep 600;; esac`;
  writeFileSync(program, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  const site = await siteWith({ address: 'command://pdu/rack/$(4);x' }, LOGIN, {
    power: { commands: { pdu: program } },
  });
  await site.ask().power('node-1', 'cycle');
  expect(readFileSync(join(dir, 'calls'), 'utf8')).toBe('status rack/$(4);x\ncycle rack/$(4);x\n');
  await expect(site.ask().power('node-1', 'off')).rejects.toThrow(/off" exited with 3$/);
  await expect(switchOf(site, { callMs: 500, tries: 1 }).netboot()).rejects.toThrow('gave no answer');
  await site.apply(pxe({ machines: [machine(1, { power: { address: 'command://constructor/1' } })] }));
  expect(await faultOf(site)).toBe("the agent's config has no power.commands.constructor");
});

test('a power that is mistyped is refused, and a password in it is not repeated', async () => {
  const site = await startSite();
  const refusals: [object, RegExp][] = [
    [{ address: 'redfish://root:hunter2@192.0.2.50', secret: 'bmc' }, /with no user or password/],
    [{ address: 'https://192.0.2.50', secret: 'bmc' }, /expected redfish:/],
    [{ address: 'command://pdu/--all' }, /expected redfish:/],
    [{ address: 'ipmi://192.0.2.50:99999', secret: 'bmc' }, /invalid host or port/],
    [{ address: 'ipmi://192.0.2.50' }, /secret.*is required/],
    [{ address: 'wol://', insecure: true }, /only for redfish/],
  ];
  for (const [power, message] of refusals) {
    const refusal = await site.apply(pxe({ machines: [machine(1, { power })] })).catch(String);
    expect(refusal).toMatch(message);
    expect(refusal).not.toContain('hunter2');
  }
});
