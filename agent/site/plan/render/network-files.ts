/** How an installed system gets its network and its time: by `spec.network`, or by DHCP on the NICs that its machine lists. */
import { stringify } from 'yaml';
import { CHRONY_CONFIGS, NETWORKD, OTHER_NETWORK_UNITS, TIMESYNCD } from '../../../api/image-facts.ts';
import type { Mac } from '../../../lib/mac.ts';
import { file, type NodeFile, UNITS } from './k3s.ts';
import type { Subject } from './machine.ts';
import { networkOf, type StaticAddress } from './network.ts';

const WANTED = `${UNITS}/multi-user.target.wants`;
const FOLDER = '/etc/systemd/network';
const NETPLAN = '/etc/netplan/';

export const NETWORK_TRAITS = [
  ...[...NETWORKD, `${FOLDER}/*.network`, `${NETPLAN}*.yaml`, ...OTHER_NETWORK_UNITS],
  ...[...TIMESYNCD, ...CHRONY_CONFIGS],
];

/** The box's NICs as the installer sees them, and the one by which it has reached the agent. */
export interface Nics {
  macs: Mac[];
  uplink?: { mac: Mac; vlan?: number };
}

/** `spare` is DHCP beside the address of `spec.network`: the boot does not wait for it, and its routes come last. */
type Addressing = 'none' | 'dhcp' | 'spare' | StaticAddress;

const SPARE_METRIC = 2048;

interface Interfaces {
  /** The NIC that carries the VLANs. */
  first: { macs: Mac[]; addressing: Addressing };
  others: { macs: Mac[]; addressing: 'dhcp' | 'spare' };
  vlans: { id: number; addressing: Addressing }[];
}

function interfacesOf({ plan, machine }: Subject, { macs, uplink }: Nics): Interfaces {
  const { fixed, vlan = uplink?.vlan } = networkOf(plan, machine);
  // Linux may see another MAC than the firmware did, and then the NIC that reached the agent stands in.
  const present = machine.macs.filter((mac) => macs.includes(mac));
  const all = uplink ? [...new Set([uplink.mac, ...present])] : machine.macs;
  // The network that the installer used stays, since the node service reaches the agent there.
  const addressingOf = (id: number | undefined): Addressing =>
    id === vlan ? (fixed ?? 'dhcp') : id === uplink?.vlan ? 'spare' : 'none';
  return {
    first: { macs: all.slice(0, 1), addressing: addressingOf(undefined) },
    // A VLAN has one parent.
    others: { macs: vlan ? [] : all.slice(1), addressing: fixed ? 'spare' : 'dhcp' },
    vlans: [...new Set([vlan, uplink?.vlan])].flatMap((id) =>
      id ? { id, addressing: addressingOf(id) } : [],
    ),
  };
}

function netplanOf(addressing: Addressing): object {
  const dhcp = { dhcp4: true, 'dhcp-identifier': 'mac' };
  if (addressing === 'none') return {};
  if (addressing === 'dhcp') return dhcp;
  if (addressing === 'spare')
    return { ...dhcp, 'dhcp4-overrides': { 'route-metric': SPARE_METRIC }, optional: true };
  const { address, prefix, router, dns } = addressing;
  return {
    addresses: [`${address}/${prefix}`],
    routes: router && [{ to: '0.0.0.0/0', via: router }],
    nameservers: dns.length ? { addresses: dns } : undefined,
  };
}

/** Without it, cloud-init picks one NIC by its name. It fails on a MAC that the box lacks. */
export function cloudInitNetwork(subject: Subject, nics: Nics): string {
  const { first, others, vlans } = interfacesOf(subject, nics);
  const ethernets = [...first.macs, ...others.macs].map((macaddress, index): [string, object] => [
    `nic${index}`,
    // The boot waits for no NIC but the first, since the others may have no cable.
    {
      match: { macaddress },
      ...(index === 0 ? netplanOf(first.addressing) : { ...netplanOf(others.addressing), optional: true }),
    },
  ]);
  const tagged = vlans.map(({ id, addressing }): [string, object] => [
    `vlan${id}`,
    { id, link: 'nic0', ...netplanOf(addressing) },
  ]);
  return stringify(
    {
      version: 2,
      ethernets: Object.fromEntries(ethernets),
      vlans: tagged.length ? Object.fromEntries(tagged) : undefined,
    },
    // YAML 1.1 would read a MAC of only digits as a number.
    { version: '1.1' },
  );
}

const lines = (key: string, values: string[]): string => values.map((value) => `${key}=${value}\n`).join('');
const PHYSICAL = 'Type=ether\nKind=!*\n';
const vlanLines = ({ vlans }: Interfaces): string =>
  lines(
    'VLAN',
    vlans.map(({ id }) => `vlan${id}`),
  );

/** It ends within the section [Network]. */
function networkdOf(addressing: Addressing): string {
  const dhcp = (more = ''): string => `\n[DHCPv4]\nClientIdentifier=mac\n${more}\n[Network]\nDHCP=yes\n`;
  if (addressing === 'none') return '\n[Network]\n';
  if (addressing === 'dhcp') return dhcp();
  if (addressing === 'spare')
    return `\n[Link]\nRequiredForOnline=no\n${dhcp(`RouteMetric=${SPARE_METRIC}\n`)}`;
  const { address, prefix, router, dns } = addressing;
  return `\n[Network]\nAddress=${address}/${prefix}\n${lines('Gateway', router ? [router] : [])}${lines('DNS', dns)}`;
}

function networkdFiles(interfaces: Interfaces, rank: string): NodeFile[] {
  const { first, others, vlans } = interfaces;
  const base = `${FOLDER}/${rank}-pxelet`;
  const ofNics = (macs: Mac[], addressing: Addressing): string =>
    `[Match]\nMACAddress=${macs.join(' ')}\n${PHYSICAL}${networkdOf(addressing)}`;
  const [alike, apart] = first.addressing === others.addressing ? [others.macs, []] : [[], others.macs];
  return [
    file(`${base}.network`, ofNics([...first.macs, ...alike], first.addressing) + vlanLines(interfaces)),
    ...(apart.length ? [file(`${base}-spare.network`, ofNics(apart, others.addressing))] : []),
    ...vlans.flatMap(({ id, addressing }, index) => {
      const path = `${base}-${index ? 'spare-' : ''}vlan`;
      return [
        file(`${path}.netdev`, `[NetDev]\nName=vlan${id}\nKind=vlan\n\n[VLAN]\nId=${id}\n`),
        file(`${path}.network`, `[Match]\nName=vlan${id}\n${networkdOf(addressing)}`),
      ];
    }),
    { path: `${WANTED}/systemd-networkd.service`, link: '/lib/systemd/system/systemd-networkd.service' },
  ];
}

/**
 * networkd takes the first file, by name, that matches a NIC. This gives the start of the name of pxelet's, or nothing
 * if something else sets up the NICs.
 */
function rankOf({ plan, machine }: Subject, has: string[], requested: string[]): string | undefined {
  const all = [...has, ...requested];
  if (OTHER_NETWORK_UNITS.some((unit) => all.includes(unit))) return undefined;
  if (has.some((path) => path.startsWith(FOLDER)) || all.some((path) => path.startsWith(NETPLAN))) {
    const { fixed, vlan } = networkOf(plan, machine);
    // The names of netplan's files start with 10.
    return (fixed ?? vlan) ? '05' : undefined;
  }
  if (plan.spec.image?.cloudInit !== undefined) return undefined;
  // The PXE's own files must win.
  return requested.some((path) => /^\/etc\/systemd\/network\/(9|[a-z])[^/]*\.network$/i.test(path))
    ? 'zz'
    : '90';
}

const FALLBACK = '/usr/local/lib/pxelet/network';

/** It goes by whether anything has set a NIC up, and so works beside networkd, netplan, ifupdown and NetworkManager. */
const FALLBACK_SCRIPT = `# If no config fits any NIC, as after a move to another chassis, this runs DHCP on all of them.
udevadm settle
for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do
  for nic in /sys/class/net/*/device; do
    read -r flags <"\${nic%/*}/flags" && [ $((flags & 1)) = 1 ] && exit
  done
  sleep 1
done
echo 'no network config fits any NIC, so all of them use DHCP'
mkdir -p /run/systemd/network
cp ${FALLBACK}/all.network /run/systemd/network/zzz-pxelet.network
for additions in ${FOLDER}/*-pxelet.network.d; do
  [ ! -d "$additions" ] || ln -s "$additions" /run/systemd/network/zzz-pxelet.network.d
done
systemctl start systemd-networkd
networkctl reload || systemctl restart systemd-networkd
`;

/** It starts early, because cloud-init holds up the rest of the boot until there is a network. */
const FALLBACK_UNIT = `[Unit]
Description=Use DHCP on all NICs if no config fits any
DefaultDependencies=no
After=local-fs.target systemd-udev-trigger.service network-pre.target systemd-networkd.service networking.service NetworkManager.service

[Service]
ExecStart=/bin/sh ${FALLBACK}/fallback.sh
`;

/** `has` is what the image has, and `requested` what the PXE adds. */
export function networkFiles(subject: Subject, nics: Nics, has: string[], requested: NodeFile[]): NodeFile[] {
  if (!NETWORKD.some((path) => has.includes(path))) return [];
  const interfaces = interfacesOf(subject, nics);
  const rank = rankOf(
    subject,
    has,
    requested.map(({ path }) => path),
  );
  const unit = `${UNITS}/pxelet-network.service`;
  return [
    ...(rank ? networkdFiles(interfaces, rank) : []),
    file(`${FALLBACK}/all.network`, `[Match]\n${PHYSICAL}${networkdOf('dhcp')}${vlanLines(interfaces)}`),
    file(`${FALLBACK}/fallback.sh`, FALLBACK_SCRIPT),
    file(unit, FALLBACK_UNIT),
    { path: `${WANTED}/pxelet-network.service`, link: unit },
  ];
}

/** `network.ntp`, for the service that the image has. */
export function timeFiles({ plan, machine }: Subject, has: string[]): NodeFile[] {
  const { ntp } = networkOf(plan, machine);
  if (ntp.length === 0) return [];
  const chrony = CHRONY_CONFIGS.find((path) => has.includes(path));
  // Not every distribution's chrony reads a folder of sources, so its config is replaced.
  const servers = ntp.map((host) => `server ${host} iburst\n`).join('');
  if (chrony) return [file(chrony, `${servers}driftfile /var/lib/chrony/drift\nmakestep 1 3\nrtcsync\n`)];
  return [
    file('/etc/systemd/timesyncd.conf.d/pxelet.conf', `[Time]\nNTP=${ntp.join(' ')}\n`),
    {
      path: `${UNITS}/sysinit.target.wants/systemd-timesyncd.service`,
      link: '/lib/systemd/system/systemd-timesyncd.service',
    },
  ];
}
