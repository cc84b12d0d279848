/** A small Redfish service, written from DMTF's DSP0266 1.7.0 and ComputerSystem schema. It switches a `Chassis`. */
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo, Server } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { type Chassis, closeLater, LOGIN } from './bmc.ts';
import { tempDir } from './cleanup.ts';
import { issue } from './pki.ts';
import type { Host } from './process.ts';

const SYSTEM = '/redfish/v1/Systems/1';
const [RESET, RESET_INFO] = [`${SYSTEM}/Actions/ComputerSystem.Reset`, `${SYSTEM}/ResetActionInfo`];
const SETTINGS = `${SYSTEM}/Settings`;
const MONITOR = '/monitor?task=1';

type Answer = [status: number, body?: object, headers?: object];
type Boot = { BootSourceOverrideEnabled: string; BootSourceOverrideTarget: string };

const message = (key: string, message: string) => ({ error: { code: `Base.1.5.${key}`, message } });
const error = (text: string) => message('GeneralError', text);

const RELAY = `const net = require('net');
const server = net.createServer((client) => require('stream').pipeline(client, net.connect(process.argv[1]), client, () => {}));
server.listen(0, '127.0.0.1', () => console.log(String(server.address().port)));`;

/** Gives a port on the loopback of this process or, through a relay, of another network namespace. */
async function listen(server: Server, dir: string, host?: Host): Promise<number> {
  const socket = join(dir, 'socket');
  await once(host ? server.listen(socket) : server.listen(0, '127.0.0.1'), 'listening');
  if (!host) return (server.address() as AddressInfo).port;
  const relay = host.start([process.execPath, '-e', RELAY, socket]);
  await relay.waitFor('\n');
  return Number(relay.output());
}

export async function startRedfish(chassis: Chassis, network?: Host) {
  const dir = tempDir('redfish');
  let certificates = 0;
  async function newCertificate() {
    const files = await issue(dir, `bmc-${certificates++}`, '/CN=bmc');
    return { cert: readFileSync(files.cert), key: readFileSync(files.key) };
  }
  const first = await newCertificate();
  const server = createServer(first);
  closeLater(server);
  const host = `127.0.0.1:${await listen(server, dir, network)}`;
  const fingerprint = `sha256:${new X509Certificate(first.cert).fingerprint256}`;

  const bmc = {
    host,
    power: { address: `redfish://${host}${SYSTEM}`, secret: 'bmc', fingerprint },
    resetTypes: ['On', 'ForceOff', 'ForceRestart'],
    /** How long after its answer the power changes. */
    changeMs: 0,
    /** Until then it shows the old state, in place of PoweringOn or PoweringOff. */
    hidesChange: false,
    /** Ends that wait. */
    finishChange: () => {},
    /** `openly`: with a 400. `quietly`: with a 200, as for a PATCH of which it takes only a part. */
    refusesOverride: undefined as 'openly' | 'quietly' | undefined,
    /** Which requests it carries out and leaves without an answer. */
    hangsOn: undefined as RegExp | undefined,
    /** How many of the next resets get a 503. */
    busyFor: 0,
    /** How many it says that it has. It lists only the first, as on the first page of several. */
    systems: 1,
    /** Every path without `/moved` in front is redirected to this URL, with the path added. */
    movedTo: undefined as string | undefined,
    /** Each change gets a 202, and is carried out at the second look at its task monitor. */
    usesTasks: false,
    usesActionInfo: false,
    usesSettings: false,
    /** Against the specification, and by HTTP's rules it matches no If-Match. */
    usesWeakEtag: false,
    boot: { BootSourceOverrideEnabled: 'Disabled', BootSourceOverrideTarget: 'None' },
    /** `GET /path` or `Reset TYPE`, for each request that had the right login. */
    requests: [] as string[],
    wrongLogins: 0,
    changeCertificate: async () => server.setSecureContext(await newCertificate()),
  };
  let changing: string | undefined;
  let task: (() => Answer)[] = [];
  const etag = () => `${bmc.usesWeakEtag ? 'W/' : ''}"${bmc.boot.BootSourceOverrideTarget}"`;

  const resources = (): Record<string, object> => ({
    '/redfish': { v1: '/redfish/v1/' },
    '/redfish/v1': {
      Id: 'RootService',
      Name: 'Root',
      RedfishVersion: '1.7.0',
      Systems: { '@odata.id': '/redfish/v1/Systems' },
    },
    '/redfish/v1/Systems': { 'Members@odata.count': bmc.systems, Members: [{ '@odata.id': SYSTEM }] },
    [SYSTEM]: {
      '@odata.type': '#ComputerSystem.v1_7_0.ComputerSystem',
      Id: '1',
      Name: 'System',
      PowerState: (!bmc.hidesChange && changing) || (chassis.isOn() ? 'On' : 'Off'),
      Boot: { ...bmc.boot, 'BootSourceOverrideTarget@Redfish.AllowableValues': ['None', 'Pxe', 'Hdd'] },
      ...(bmc.usesSettings && { '@Redfish.Settings': { SettingsObject: { '@odata.id': SETTINGS } } }),
      Actions: {
        '#ComputerSystem.Reset': bmc.usesActionInfo
          ? { target: RESET, '@Redfish.ActionInfo': RESET_INFO }
          : { target: RESET, 'ResetType@Redfish.AllowableValues': bmc.resetTypes },
      },
    },
    [RESET_INFO]: { Parameters: [{ Name: 'ResetType', AllowableValues: bmc.resetTypes }] },
    [SETTINGS]: { Boot: bmc.boot },
  });

  function reset(type: string): Answer {
    if (!bmc.resetTypes.includes(type)) return [400, error(`${type} is not allowed`)];
    if (changing) return [409, error('the power is changing')];
    if (type === (chassis.isOn() ? 'On' : 'ForceOff'))
      return [200, message('NoOperation', 'it is so already')];
    changing = type === 'On' ? 'PoweringOn' : 'PoweringOff';
    const timer = setTimeout(() => bmc.finishChange(), bmc.changeMs);
    bmc.finishChange = () => {
      clearTimeout(timer);
      changing = undefined;
      if (chassis.isOn()) chassis.turn(false);
      if (type !== 'ForceOff') chassis.turn(true);
    };
    if (bmc.changeMs === 0) bmc.finishChange();
    return [204];
  }

  function override(Boot: Boot, ifMatch?: string): Answer {
    if (bmc.usesWeakEtag ? ifMatch : ifMatch !== etag())
      return [ifMatch ? 412 : 428, error('wrong If-Match')];
    if (bmc.refusesOverride === 'openly') return [400, error('BootSourceOverrideEnabled is read-only')];
    // As some services do, it reports Continuous after it was asked for Once.
    bmc.boot = { ...Boot, BootSourceOverrideEnabled: bmc.refusesOverride ? 'Disabled' : 'Continuous' };
    return bmc.refusesOverride ? [200, resources()[SYSTEM]] : [204];
  }

  function carryOut(change: () => Answer): Answer {
    if (!bmc.usesTasks) return change();
    const running = (): Answer => [202, { TaskState: 'Running' }, { location: MONITOR }];
    task = [running, change];
    return running();
  }

  function respond(
    { method, url = '', headers }: IncomingMessage,
    body: { ResetType: string; Boot: Boot },
  ): Answer {
    if (bmc.movedTo && !url.startsWith('/moved')) return [301, undefined, { location: bmc.movedTo + url }];
    const path = url.replace(/^\/moved|\/$/g, '');
    const isOpen = path === '/redfish' || path === '/redfish/v1';
    if (!isOpen && headers.authorization !== `Basic ${btoa(`${LOGIN.username}:${LOGIN.password}`)}`) {
      bmc.wrongLogins++;
      return [401, error('the login is wrong'), { 'www-authenticate': 'Basic realm="bmc"' }];
    }
    bmc.requests.push(body.ResetType ? `Reset ${body.ResetType}` : `${method} ${path}`);
    if (method === 'POST' && path === RESET)
      return bmc.busyFor-- > 0 ? [503, error('it is busy')] : carryOut(() => reset(body.ResetType));
    if (method === 'PATCH' && path === (bmc.usesSettings ? SETTINGS : SYSTEM))
      return carryOut(() => override(body.Boot, headers['if-match']));
    if (path === MONITOR && task.length) return task.shift()!();
    const found = resources()[path];
    if (!found) return [404, error('no such resource')];
    return method === 'GET'
      ? [200, { '@odata.id': path, ...found }]
      : [405, error('read-only'), { allow: 'GET' }];
  }

  server.on('request', async (request, response) => {
    const [status, body, headers] = respond(request, (await json(request).catch(() => ({}))) as never);
    if (bmc.hangsOn?.test(bmc.requests.at(-1)!)) return;
    response
      .writeHead(status, {
        'content-type': 'application/json',
        'odata-version': '4.0',
        etag: etag(),
        ...headers,
      })
      .end(body && JSON.stringify(body));
  });
  return bmc;
}
