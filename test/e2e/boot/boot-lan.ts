/** What the boot tests share: a site with an agent, and a PXE that boots the lab's guest. */
import { expect } from 'vitest';
import { type Agent, createAgent } from '../../lab/agent.ts';
import { eventually } from '../../lab/eventually.ts';
import { type Arch, buildGuest, consoleArgs } from '../../lab/guest.ts';
import { createLan, PROXY_NETWORK, SERVER_NETWORK } from '../../lab/lan.ts';

/** Each of these means something to iPXE, to GRUB or to both. */
const AWKWARD_ARGS = 'ds=nocloud;s=http://192.0.2.2/seed/?a=1&b=2 cost=$5 either=a|b tag=#1 set={x,y} to=<*>';

export const GRUB = { shim: { path: 'shim.efi' }, image: { path: 'grub.efi' } };

/** The agent is not yet started. In proxy mode, dnsmasq gives the leases. */
export async function createSite(
  dhcp: 'server' | 'proxy',
  { arch = 'amd64' as Arch, routerNamesAgent = false, ipv6Router = true } = {},
) {
  const lan = await createLan({ routerLeases: dhcp === 'proxy', routerNamesAgent, ipv6Router });
  const networks = [dhcp === 'proxy' ? PROXY_NETWORK : SERVER_NETWORK];
  const agent = await createAgent({ host: lan.site, config: { networks } });
  await buildGuest(agent.assetDir, arch);
  return { lan, agent };
}

interface Guest {
  /** Shell commands for the guest to run. */
  script?: string;
  boot?: { arch?: Arch; grub?: object; ipxe?: object };
  [field: string]: unknown;
}

export function guestPxe({ script = '', boot = {}, ...spec }: Guest) {
  const args = [...consoleArgs(boot.arch ?? 'amd64'), 'guest.run={{ urls.base }}run.sh'];
  return {
    apiVersion: 'pxelet.dev/v1alpha1',
    kind: 'PXE',
    metadata: { name: 'guests', namespace: 'pxelet' },
    spec: {
      boot: {
        kernel: { path: 'linux' },
        initrds: [{ path: 'initrd.gz' }],
        args: [...args, 'hostname={{ machine.name }}', AWKWARD_ARGS],
        ...boot,
      },
      files: { 'run.sh': `say 'rendered for {{ machine.name }}'\n${script}\n` },
      ...spec,
    },
  };
}

/** The kernel got this machine's arguments as typed, and the guest fetched this machine's file. */
export function expectNetboot(printed: string[], name: string): void {
  const commandLine = printed.find((line) => line.startsWith('cmdline '));
  expect(commandLine?.slice(commandLine.indexOf('hostname='))).toBe(`hostname=${name} ${AWKWARD_ARGS}`);
  expect(printed).toContain(`rendered for ${name}`);
}

export async function expectPhase(agent: Agent, name: string, phase: string): Promise<void> {
  await eventually(async () => {
    const machine = (await agent.get('machines')).find(({ metadata }) => metadata.name === name);
    expect(machine?.status.phase).toBe(phase);
  });
}
