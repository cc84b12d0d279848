/** BMCs: OpenIPMI's simulator, and a small Redfish service written from DMTF's schema. Each switches a `Chassis`. */
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer as createHttpServer, type Server } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { defer, tempDir } from './cleanup.ts';
import { eventually } from './eventually.ts';
import { issue } from './pki.ts';
import { freePort, type Host, local } from './process.ts';
import { tool } from './tools.ts';

export const LOGIN = { username: 'operator', password: 'pass;word' };
export const loginSecret = (stringData: object = LOGIN) => ({
  apiVersion: 'v1',
  kind: 'Secret',
  metadata: { name: 'bmc' },
  stringData,
});

export interface Chassis {
  isOn(): boolean;
  turn(on: boolean): void;
}

/** A chassis with nothing in it. */
export function emptyChassis(on = true) {
  const changes: string[] = [];
  function turn(to: boolean) {
    on = to;
    changes.push(on ? 'on' : 'off');
  }
  return { changes, isOn: () => on, turn };
}

const closeLater = (server: Server) => defer(() => void server.close().closeAllConnections());

export async function startIpmi(chassis: Chassis, host: Host = local) {
  const dir = tempDir('ipmi');
  const [socket, script] = [join(dir, 'socket'), join(dir, 'chassis')];
  const port = await freePort();
  const bmc = { power: { address: `ipmi://127.0.0.1:${port}?cipher=3`, secret: 'bmc' }, boot: 'default' };
  const control = createHttpServer(({ url = '' }, response) => {
    const [verb, what, value] = url.slice(1).split('/');
    if (verb === 'set' && what === 'power') chassis.turn(value === '1');
    if (verb === 'set' && what === 'boot') bmc.boot = value;
    response.end(verb === 'get' ? `${what}:${what === 'boot' ? bmc.boot : Number(chassis.isOn())}\n` : '');
  });
  closeLater(control.listen(socket));
  writeFileSync(
    script,
    `#!/bin/sh\nexec curl -fsS --noproxy '*' --unix-socket ${socket} "http://chassis/$1/$2/$3"\n`,
    { mode: 0o755 },
  );
  writeFileSync(
    join(dir, 'lan.conf'),
    `name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 ${port}
  priv_limit admin
${['callback', 'user', 'operator', 'admin'].map((level) => `  allowed_auths_${level} md5`).join('\n')}
  guid a123456789abcdefa123456789abcdef
endlan
chassis_control "${script}"
user 2 true "${LOGIN.username}" "${LOGIN.password}" admin 10 md5
`,
  );
  writeFileSync(
    join(dir, 'sim.emu'),
    'mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02 persist_sdr\nsel_enable 0x20 1000 0x0a\nmc_enable 0x20\n',
  );
  const sim = host.start([tool('ipmi_sim'), '-c', 'lan.conf', '-f', 'sim.emu', '-s', '.', '-n'], {
    cwd: dir,
  });
  await eventually(async () => (await host.run(['ss', '-uln'])).includes(`:${port} `));
  return Object.assign(bmc, { sim });
}

const SYSTEM = '/redfish/v1/Systems/1';
const RESET = `${SYSTEM}/Actions/ComputerSystem.Reset`;

export type Redfish = Awaited<ReturnType<typeof startRedfish>>;

export async function startRedfish(chassis: Chassis) {
  const dir = tempDir('redfish');
  let certificates = 0;
  async function newCertificate() {
    const files = await issue(dir, `bmc-${certificates++}`, '/CN=bmc');
    return { cert: readFileSync(files.cert), key: readFileSync(files.key) };
  }
  const first = await newCertificate();
  const server = createServer(first);
  closeLater(server.listen(0, '127.0.0.1'));
  await once(server, 'listening');
  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const fingerprint = `sha256:${new X509Certificate(first.cert).fingerprint256}`;

  const bmc = {
    host,
    power: { address: `redfish://${host}${SYSTEM}`, secret: 'bmc', fingerprint },
    resetTypes: ['On', 'ForceOff', 'ForceRestart'],
    /** How long after its answer the power changes. */
    changeMs: 0,
    refusesOverride: false,
    /** Which requests it carries out and leaves without an answer. */
    hangsOn: undefined as RegExp | undefined,
    boot: { BootSourceOverrideEnabled: 'Disabled', BootSourceOverrideTarget: 'None' },
    /** `GET /path` or `Reset TYPE`, for each request that had the right login. */
    requests: [] as string[],
    wrongLogins: 0,
    changeCertificate: async () => server.setSecureContext(await newCertificate()),
  };
  let changing: string | undefined;
  const etag = () => `W/"${bmc.boot.BootSourceOverrideTarget}"`;
  const error = (message: string) => ({ error: { code: 'Base.1.0.GeneralError', message } });

  const resources = (): Record<string, object> => ({
    '/redfish': { v1: '/redfish/v1/' },
    '/redfish/v1': {
      Id: 'RootService',
      RedfishVersion: '1.6.0',
      Systems: { '@odata.id': '/redfish/v1/Systems' },
    },
    '/redfish/v1/Systems': { 'Members@odata.count': 1, Members: [{ '@odata.id': SYSTEM }] },
    [SYSTEM]: {
      '@odata.type': '#ComputerSystem.v1_5_0.ComputerSystem',
      Id: '1',
      Name: 'System',
      PowerState: changing ?? (chassis.isOn() ? 'On' : 'Off'),
      Boot: { ...bmc.boot, 'BootSourceOverrideTarget@Redfish.AllowableValues': ['None', 'Pxe', 'Hdd'] },
      Actions: {
        '#ComputerSystem.Reset': { target: RESET, 'ResetType@Redfish.AllowableValues': bmc.resetTypes },
      },
    },
  });

  function reset(type: string): [number, object?] {
    if (!bmc.resetTypes.includes(type)) return [400, error(`${type} is not allowed`)];
    if (changing || chassis.isOn() === (type === 'On')) return [409, error('not in this power state')];
    function change() {
      changing = undefined;
      if (type !== 'On') chassis.turn(false);
      if (type !== 'ForceOff') chassis.turn(true);
    }
    changing = type === 'On' ? 'PoweringOn' : 'PoweringOff';
    if (bmc.changeMs) setTimeout(change, bmc.changeMs);
    else change();
    return [204];
  }

  function override(Boot: typeof bmc.boot, ifMatch?: string): [number, object?] {
    if (ifMatch !== etag()) return [ifMatch ? 412 : 428, error('If-Match must be the ETag')];
    if (bmc.refusesOverride) return [400, error('BootSourceOverrideEnabled is read-only')];
    // As some services do, it reports Continuous after it was asked for Once.
    bmc.boot = { ...Boot, BootSourceOverrideEnabled: 'Continuous' };
    return [204];
  }

  server.on('request', async (request, response) => {
    const { method, headers } = request;
    const path = request.url!.replace(/\/$/, '');
    const answer = (status: number, body?: object) =>
      response
        .writeHead(status, { 'content-type': 'application/json', 'odata-version': '4.0', etag: etag() })
        .end(body && JSON.stringify({ '@odata.id': path, ...body }));
    const isOpen = path === '/redfish' || path === '/redfish/v1';
    if (!isOpen && headers.authorization !== `Basic ${btoa(`${LOGIN.username}:${LOGIN.password}`)}`) {
      bmc.wrongLogins++;
      return answer(401, error('the login is wrong'));
    }
    const body = method === 'GET' ? {} : await json(request).catch(() => ({}));
    const { ResetType, Boot } = body as { ResetType: string; Boot: typeof bmc.boot };
    bmc.requests.push(ResetType ? `Reset ${ResetType}` : `${method} ${path}`);
    const hangs = bmc.hangsOn?.test(bmc.requests.at(-1)!);
    const found = method === 'GET' && resources()[path];
    const [status, result] =
      method === 'POST' && path === RESET
        ? reset(ResetType)
        : method === 'PATCH' && path === SYSTEM
          ? override(Boot, headers['if-match'])
          : found
            ? [200, found]
            : [404, error('no such resource')];
    if (!hangs) answer(status, result);
  });
  return bmc;
}
