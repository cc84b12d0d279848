/** Redfish: the PowerState, the Reset action and the boot override of DMTF's ComputerSystem schema. */
import type { PowerSpec } from '../../api/power.ts';
import { sleep } from '../../lib/wait.ts';
import { type Credentials, type Driver, isPowerError, PowerError } from './driver.ts';
import { POLL_MS, redfishClient, type Resource } from './redfish-client.ts';

interface Link {
  '@odata.id'?: string;
}

/** The parts that we read of a ComputerSystem, or of what leads to one: the service root and the collection. */
interface System {
  /** Null while the service cannot tell. */
  PowerState?: string | null;
  Boot?: { BootSourceOverrideEnabled?: string; BootSourceOverrideTarget?: string };
  Actions?: {
    '#ComputerSystem.Reset'?: {
      target?: string;
      'ResetType@Redfish.AllowableValues'?: string[];
      '@Redfish.ActionInfo'?: string;
    };
  };
  '@Redfish.Settings'?: { SettingsObject?: Link };
  Systems?: Link;
  Members?: Link[];
  'Members@odata.count'?: number;
}

interface ActionInfo {
  Parameters?: { Name?: string; AllowableValues?: string[] }[];
}

const SERVICE_ROOT = '/redfish/v1/';

export function redfishDriver(power: PowerSpec, credentials: Credentials): Driver {
  const url = new URL(power.address.replace(/^redfish\+http/, 'http').replace(/^redfish/, 'https'));
  const client = redfishClient(url, power, credentials);
  let systemLink = url.pathname === '/' ? SERVICE_ROOT : url.pathname;

  /** An address that names no system means the BMC's only one. */
  async function readSystem(signal: AbortSignal): Promise<Resource<System>> {
    let found = await client.get<System>(systemLink, signal);
    const collection = found.body.Systems?.['@odata.id'];
    if (collection) found = await client.get<System>(collection, signal);
    const { Members } = found.body;
    if (!Members) return found;
    // A service may send the members a page at a time.
    const count = Math.max(Members.length, found.body['Members@odata.count'] ?? 0);
    const first = Members[0]?.['@odata.id'];
    if (first && count === 1) return client.get((systemLink = first), signal);
    throw new PowerError(
      'refused',
      `${url.host} has ${count} systems: name one in the address, such as ${first ?? `${SERVICE_ROOT}Systems/1`}`,
    );
  }

  /** A system refuses or drops a request while it is PoweringOn or PoweringOff. */
  async function settled(signal: AbortSignal, until = /^(?!Powering)/): Promise<System> {
    for (;;) {
      const { body } = await readSystem(signal);
      if (until.test(body.PowerState ?? '')) return body;
      await sleep(POLL_MS, signal);
    }
  }

  async function allowedBy(actionInfo: string, signal: AbortSignal): Promise<string[] | undefined> {
    const { Parameters } = (await client.get<ActionInfo>(actionInfo, signal)).body;
    return Parameters?.find(({ Name }) => Name === 'ResetType')?.AllowableValues;
  }

  /** Sends the first of the types that the system allows. False if it allows none. */
  async function reset(signal: AbortSignal, ...types: string[]): Promise<boolean> {
    const action = (await settled(signal)).Actions?.['#ComputerSystem.Reset'];
    if (!action?.target) return false;
    const info = action['@Redfish.ActionInfo'];
    const allowed =
      action['ResetType@Redfish.AllowableValues'] ?? (info ? await allowedBy(info, signal) : undefined);
    const ResetType = types.find((type) => allowed?.includes(type) ?? true);
    if (ResetType) await client.post(action.target, { ResetType }, signal);
    return ResetType !== undefined;
  }

  const switchBy =
    (...types: string[]) =>
    async (signal: AbortSignal) => {
      if (!(await reset(signal, ...types)))
        throw new PowerError('refused', `${url.host} offers no reset of the type ${types.join(' or ')}`);
    };
  const [on, off] = [switchBy('On', 'ForceOn'), switchBy('ForceOff')];

  /** Some services take the override only in the system's settings resource, which holds what the next boot uses. */
  async function readBootSettings(signal: AbortSignal): Promise<Resource<System>> {
    const system = await readSystem(signal);
    const link = system.body['@Redfish.Settings']?.SettingsObject?.['@odata.id'];
    const settings = link ? await client.get<System>(link, signal) : undefined;
    return settings?.body.Boot?.BootSourceOverrideTarget === undefined ? system : settings;
  }

  return {
    async status(signal) {
      const { PowerState } = await settled(signal);
      if (PowerState === null) throw new PowerError('unavailable', `${url.host} cannot tell the power state`);
      if (!PowerState) throw new PowerError('refused', `${url.host}${url.pathname} is no Redfish system`);
      return PowerState === 'Off' ? 'off' : 'on';
    },
    on,
    off,
    async cycle(signal) {
      if (await reset(signal, 'ForceRestart', 'PowerCycle')) return;
      await off(signal);
      try {
        await settled(signal, /^Off$/);
        await on(signal);
      } catch (error) {
        // Half of it is done, so it must not begin anew.
        throw isPowerError(error, 'unavailable') ? new PowerError('unanswered', error.message) : error;
      }
    },
    async netboot(signal) {
      const settings = await readBootSettings(signal);
      const Boot = { BootSourceOverrideEnabled: 'Once', BootSourceOverrideTarget: 'Pxe' };
      await client.patch(settings, { Boot }, signal);
      // A PATCH that is carried out only in part is answered with 200 too.
      const taken = (await client.get<System>(settings.link, signal)).body.Boot;
      if (taken?.BootSourceOverrideTarget !== 'Pxe' || taken.BootSourceOverrideEnabled === 'Disabled')
        throw new PowerError('refused', `${url.host} did not take the boot override`);
    },
  };
}
