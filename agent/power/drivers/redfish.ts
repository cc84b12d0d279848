/** Redfish (DMTF DSP0266): a ComputerSystem's PowerState, its Reset action and its boot override. */
import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { connect as connectTcp, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { PowerSpec } from '../../api/power.ts';
import { codeOf, messageOf } from '../../lib/errors.ts';
import { sleep } from '../../lib/wait.ts';
import { type Credentials, type Driver, PowerError } from './driver.ts';

/** The parts that we read of a ComputerSystem, of the collection of them, and of an error. */
interface Body {
  PowerState?: string;
  Boot?: { BootSourceOverrideEnabled?: string; BootSourceOverrideTarget?: string };
  Actions?: {
    '#ComputerSystem.Reset'?: { target?: string; 'ResetType@Redfish.AllowableValues'?: string[] };
  };
  Members?: { '@odata.id'?: string }[];
  error?: { message?: string; '@Message.ExtendedInfo'?: { Message?: string }[] };
}

interface Resource {
  path: string;
  etag?: string;
  body: Body;
}

const SYSTEMS = '/redfish/v1/Systems';
const MAX_BODY_BYTES = 1024 * 1024;
const POLL_MS = 500;

export function redfishDriver(power: PowerSpec, credentials: Credentials): Driver {
  const url = new URL(power.address.replace(/^redfish\+http/, 'http').replace(/^redfish/, 'https'));
  const send = redfishClient(url, power, credentials);

  /** An address without a path means the BMC's only system. */
  async function readSystem(signal: AbortSignal): Promise<Resource> {
    const found = await send(
      signal,
      'GET',
      /^\/(redfish\/v1\/?)?$/.test(url.pathname) ? SYSTEMS : url.pathname,
    );
    if (!found.body.Members) return found;
    const [only, ...others] = found.body.Members.map((member) => member['@odata.id']);
    if (only && others.length === 0) return send(signal, 'GET', only);
    throw new PowerError(
      'refused',
      `${url.host} has ${found.body.Members.length} systems: name one in the address, such as ${only ?? `${SYSTEMS}/1`}`,
    );
  }

  /** A system refuses or drops a request while it is PoweringOn or PoweringOff. */
  async function settled(signal: AbortSignal, until = /^(?!Powering)/): Promise<Resource> {
    for (;;) {
      const system = await readSystem(signal);
      if (until.test(system.body.PowerState ?? '')) return system;
      await sleep(POLL_MS, signal);
    }
  }

  /** Sends the first of the types that the system allows. False if it allows none. */
  async function reset(signal: AbortSignal, ...types: string[]): Promise<boolean> {
    const action = (await settled(signal)).body.Actions?.['#ComputerSystem.Reset'];
    const allowed = action?.['ResetType@Redfish.AllowableValues'] ?? types;
    const ResetType = types.find((type) => allowed.includes(type));
    if (!action?.target || !ResetType) return false;
    await send(signal, 'POST', action.target, { ResetType });
    return true;
  }

  const switchBy =
    (...types: string[]) =>
    async (signal: AbortSignal) => {
      if (!(await reset(signal, ...types)))
        throw new PowerError('refused', `${url.host} offers no reset of the type ${types.join(' or ')}`);
    };
  const [on, off] = [switchBy('On', 'ForceOn'), switchBy('ForceOff')];

  return {
    async status(signal) {
      const { PowerState } = (await settled(signal)).body;
      if (!PowerState) throw new PowerError('refused', `${url.host}${url.pathname} is no Redfish system`);
      return PowerState === 'Off' ? 'off' : 'on';
    },
    on,
    off,
    async cycle(signal) {
      if (await reset(signal, 'ForceRestart', 'PowerCycle')) return;
      await off(signal);
      await settled(signal, /^Off$/);
      await on(signal);
    },
    async netboot(signal) {
      const { path, etag } = await readSystem(signal);
      const Boot = { BootSourceOverrideEnabled: 'Once', BootSourceOverrideTarget: 'Pxe' };
      await send(signal, 'PATCH', path, { Boot }, etag);
      // A PATCH that is carried out only in part is answered with 200 too.
      const taken = (await send(signal, 'GET', path)).body.Boot;
      if (taken?.BootSourceOverrideTarget !== 'Pxe' || taken.BootSourceOverrideEnabled === 'Disabled')
        throw new PowerError('refused', `${url.host} did not take the boot override`);
    },
  };
}

type Send = (
  signal: AbortSignal,
  method: string,
  path: string,
  json?: object,
  etag?: string,
) => Promise<Resource>;

/**
 * Uses Basic authentication, which every service must support, and which leaves no session open if the agent dies.
 * It follows no redirect and no link to another host, so the password goes to the address alone.
 */
function redfishClient(url: URL, trust: PowerSpec, { username, password }: Credentials): Send {
  const login = Buffer.from(`${username}:${password}`).toString('base64');

  function refusal(status: number, { error }: Body): PowerError {
    if (status === 401) return new PowerError('credentials', `${url.host} refuses the login`);
    const said = String(error?.['@Message.ExtendedInfo']?.[0]?.Message ?? error?.message ?? '');
    const cause = said.replaceAll(password, '[secret]').replaceAll(login, '[secret]').slice(0, 200);
    // 412: the system has changed since its ETag was read.
    const kind = status >= 500 || status === 412 ? 'unanswered' : 'refused';
    return new PowerError(kind, `${url.host} answers with HTTP ${status}${cause && `: ${cause}`}`);
  }

  return async (signal, method, link, json, etag) => {
    const path = new URL(link, url).pathname;
    const headers = {
      host: url.host,
      accept: 'application/json',
      'OData-Version': '4.0',
      authorization: `Basic ${login}`,
      ...(json && { 'content-type': 'application/json' }),
      ...(etag && { 'if-match': etag }),
    };
    let socket: Socket | undefined;
    try {
      socket = await connect(url, trust, signal);
      const sent = request({ method, path, headers, signal, createConnection: () => socket });
      const [response] = (await once(sent.end(json && JSON.stringify(json)), 'response')) as [
        IncomingMessage,
      ];
      const [status, body] = [response.statusCode ?? 0, await readJson(response)];
      if (status >= 300) throw refusal(status, body);
      return { path, body, etag: response.headers.etag };
    } catch (error) {
      if (error instanceof PowerError || signal.aborted) throw error;
      throw new PowerError('unanswered', `cannot reach ${url.host}: ${codeOf(error) ?? messageOf(error)}`);
    } finally {
      socket?.destroy();
    }
  };
}

/** The certificate is judged here, before a byte of the request is written. */
async function connect(url: URL, { fingerprint, insecure }: PowerSpec, signal: AbortSignal): Promise<Socket> {
  signal.throwIfAborted();
  const host = url.hostname.replace(/[[\]]/g, '');
  if (url.protocol === 'http:') return connectTcp({ host, port: Number(url.port || 80) });

  const socket = connectTls({ host, port: Number(url.port || 443), rejectUnauthorized: false });
  try {
    await once(socket, 'secureConnect', { signal });
    const normal = (digits: string): string => `sha256:${digits.replace(/sha256|:/g, '').toLowerCase()}`;
    const shown = normal(socket.getPeerCertificate().fingerprint256);
    if (insecure || (fingerprint ? shown === normal(fingerprint) : socket.authorized)) return socket;
    const fault = fingerprint ? 'has changed' : `is not trusted (${String(socket.authorizationError)})`;
    throw new PowerError(
      'refused',
      `the certificate of ${url.host} ${fault}: if it is the BMC's own, set power.fingerprint to ${shown}`,
    );
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** An answer may have no body, or a web server's page in place of one. */
async function readJson(response: IncomingMessage): Promise<Body> {
  let text = '';
  for await (const chunk of response.setEncoding('utf8')) {
    text += chunk as string;
    if (text.length > MAX_BODY_BYTES)
      throw new PowerError('refused', "the BMC's answer is larger than 1 MiB");
  }
  try {
    return (JSON.parse(text) as Body | null) ?? {};
  } catch {
    return {};
  }
}
