/** Each limit of docs/limits.md, through the built commands and agent, with their heap and time capped. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { type Agent, createAgent, PXELET } from '../lab/agent.ts';
import { defer } from '../lab/cleanup.ts';
import { createLan, SERVER_NETWORK } from '../lab/lan.ts';
import { local } from '../lab/process.ts';
import { plugInStandIn, type StandIn } from '../lab/stand-in.ts';
import { macOf, machine, pxe } from '../site/lone-agent.ts';

vi.setConfig({ testTimeout: 600_000 });

const env = { NODE_OPTIONS: '--max-old-space-size=512' };
const BOOT = { kernel: { path: 'kernel' } };
const MiB = 1 << 20;

let agent: Agent;
let standIn: StandIn;

const times = <T>(count: number, make: (n: number) => T) => Array.from({ length: count }, (_, n) => make(n));
const specOf = (spec: object, name = 'tried') =>
  JSON.stringify(pxe({ boot: BOOT, machines: [machine(2)], ...spec }, name));
const fileOf = (template: string) => specOf({ files: { big: template } });
const machines = (count: number, first: number) => times(count, (n) => machine(first + n));

const attempt = (args: string[], stdin?: string) =>
  local.attempt(['timeout', '300', ...PXELET, ...args, '--config', agent.configFile], { stdin, env });

async function expectRefused(args: string[], stdin: string | undefined, limit: RegExp) {
  const { code, stderr } = await attempt(args, stdin);
  expect(stderr).toMatch(limit);
  expect(stderr.length).toBeLessThan(2000);
  expect(code).toBe(1);
}

const expectServing = async () => expect((await standIn.boot()).image.map(String)).toEqual(['kernel']);

beforeAll(async () => {
  const lan = await createLan();
  agent = await createAgent({ host: lan.site, config: { networks: [SERVER_NETWORK] }, env });
  // 50,000 files come and go quickly there.
  await local.run(['mount', '-t', 'tmpfs', 'tmpfs', agent.assetDir]);
  defer(() => local.run(['umount', '--lazy', agent.assetDir]));
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
  await agent.start();
  await agent.apply(pxe({ policy: 'Always', boot: { ...BOOT, args: ['done={{ urls.failed }}'] } }, 'live'));
  standIn = await plugInStandIn(lan, macOf(1));
});

afterAll(async () => {
  await expectServing();
  expect((await agent.get('pxes')).map(({ metadata }) => metadata.name)).not.toContain('tried');
});

const laughs = times(12, (n) => `l${n + 1}: &l${n + 1} [${times(9, () => `*l${n}`).join()}]`);

test.for<[string, () => string, RegExp]>([
  ['machines of a PXE', () => specOf({ machines: machines(1001, 2) }), /at most 1000 machines/],
  [
    'MACs',
    () => specOf({ machines: [machine(2, { macs: times(17, (n) => macOf(n + 2)) })] }),
    /macs.*\b16\b/,
  ],
  ["a machine's name", () => specOf({ machines: [machine(2, { name: 'n'.repeat(64) })] }), /name.*\b63\b/],
  ['a spec', () => fileOf('x'.repeat(MiB)), /limit of 1048576 bytes/],
  ['initrds', () => specOf({ boot: { ...BOOT, initrds: times(17, () => BOOT.kernel) } }), /initrds.*\b16\b/],
  [
    'assets',
    () => specOf({ assets: Object.fromEntries(times(65, (n) => [`a${n}`, BOOT.kernel])) }),
    /most 64 assets/,
  ],
  ['Secrets', () => specOf({ secrets: times(33, (n) => `s${n}`) }), /secrets.*\b32\b/],
  ['YAML levels', () => `a: ${'['.repeat(MiB)}`, /100 levels/],
  ['JSON levels', () => `${'{"a":'.repeat(100_000)}1${'}'.repeat(100_000)}`, /100 levels/],
  ['YAML tokens', () => `a: [${'1,'.repeat(3 * MiB)}]`, /limit of 1000000 YAML tokens/],
  ['aliases', () => ['l0: &l0 ha', ...laughs].join('\n'), /200000 values/],
  [
    "a template's steps",
    () => fileOf(`{% assign r = (1..1000) %}${'{% for i in r %}'.repeat(4)}${'{% endfor %}'.repeat(4)}`),
    /limit of 10 million steps/,
  ],
  [
    "a template's memory",
    () => fileOf('{% assign s = "x" %}{% for i in (1..40) %}{% assign s = s | append: s %}{% endfor %}'),
    /limit of 921600 bytes/,
  ],
  [
    "a template's captures",
    () =>
      fileOf(
        '{% assign s = "x" %}{% for i in (1..28) %}{% capture s %}{{ s }}{{ s }}{% endcapture %}{% endfor %}{{ s | split: "" | size }}',
      ),
    /limit of 921600 bytes/,
  ],
  ["a template's range", () => fileOf('{% for i in (1..2000000000) %}{% endfor %}'), /limit of 921600 bytes/],
  [
    'rendered manifests',
    () =>
      specOf({
        manifests: times(20, () => '#{% for i in (1..100) %}{{ vars.x }}{% endfor %}'),
        vars: { x: 'x'.repeat(9000) },
      }),
    /limit of 8388608 bytes/,
  ],
  [
    "a machine's templates together",
    () =>
      specOf({
        files: Object.fromEntries(times(10_000, (n) => [`f${n}`, '{% for i in (1..20000) %}{% endfor %}'])),
      }),
    /limit of 10 million steps/,
  ],
  [
    'rendered files',
    () => specOf({ files: { a: 'x'.repeat(MiB / 2), b: 'x'.repeat(450 * 1024) } }),
    /limit of 921600 bytes/,
  ],
  [
    "the kernel's command line",
    () => specOf({ boot: { ...BOOT, args: ['x'.repeat(2048)] } }),
    /limit of 2047 bytes/,
  ],
])('%s', ([, text, limit]) => expectRefused(['apply', '-f', '-'], text(), limit));

test.for([
  ['apply', '-f'],
  ['import', '--pxe', 'live'],
])('a file without an end, to %s', (command) =>
  expectRefused([...command, '/dev/zero'], undefined, /limit of 8 MiB/),
);

test.for<[string, string, RegExp]>([
  ['lines', `name,mac\n${times(20_000, (n) => `n${n},${macOf(n)}`).join('\n')}`, /limit of 20000 lines/],
  ['columns', `name,mac${',x'.repeat(499)}\n`, /limit of 500 columns/],
])('CSV %s', ([, text, limit]) => expectRefused(['import', '-', '--pxe', 'live'], text, limit));

test('a folder asset', async () => {
  const folder = join(agent.assetDir, 'mirror');
  mkdirSync(folder);
  await local.run(['sh', '-c', 'seq 50001 | xargs touch'], { cwd: folder });
  await expectRefused(
    ['apply', '-f', '-'],
    specOf({ assets: { mirror: { path: 'mirror/' } } }),
    /limit of 50000 files/,
  );
});

test("a failure report's first 4,096 bytes are kept", async () => {
  const { done: failed } = await standIn.boot();
  await standIn.host.run(['curl', '-fsS', '--noproxy', '*', '-d', '@-', failed], { stdin: 'Z'.repeat(MiB) });
  expect(/Z{2,}/.exec(await agent.cli(['events', 'node-1']))![0]).toHaveLength(4096);
});

test('a site takes 10,000 machines, and no more', async () => {
  const full = times(10, (n) => specOf({ machines: machines(n ? 1000 : 999, 1000 * (n + 1)) }, `part-${n}`));
  const apply = ['apply', '-f', '-'];
  const limit = /10001 machines, and the limit is 10000/;
  await expectRefused(apply, [...full, specOf({})].join('\n---\n'), limit);
  expect(await attempt(apply, full.join('\n---\n'))).toMatchObject({ code: 0 });
  await expectRefused(apply, specOf({}), limit);
  await expectRefused(['adopt', macOf(2), '--pxe', 'live'], undefined, limit);
});
