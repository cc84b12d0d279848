import { expect, test } from 'vitest';
import { readMachineList } from '../../agent/cli/machine-list/machine-list.ts';
import { pxe, startSite } from '../site/lone-agent.ts';

const readList = (text, spec?) => readMachineList(Buffer.from(text), 'list.csv', spec);
const read = (text) => readList(text).machines;
const [A, B, C] = ['52:54:00:12:34:56', '52:54:00:ab:cd:ef', '52:54:00:00:0a:01'];

const LIST = `name,mac,ip,Rack Place\nnode-1,${A},192.0.2.11,Küche – 1\nnode-2,${B},,\n`;
const MACHINES = [
  { name: 'node-1', macs: [A], address: '192.0.2.11', vars: { rack_place: 'Küche – 1' } },
  { name: 'node-2', macs: [B] },
];

test.each([
  ['as it is', LIST],
  ['semicolons', LIST.replaceAll(',', ';')],
  ['tabs', LIST.replaceAll(',', '\t')],
  ['bars', LIST.replaceAll(',', ' | ')],
  ['a sep= line', `sep=^\r\n${LIST.replaceAll(',', '^')}`],
  ['a byte-order mark and CRLF', `\uFEFF${LIST.replaceAll('\n', '\r\n')}`],
  ['CR alone', LIST.replaceAll('\n', '\r')],
  ['UTF-16', Buffer.from(`\uFEFF${LIST}`, 'utf16le')],
  ['big-endian UTF-16', Buffer.from(`\uFEFF${LIST}`, 'utf16le').swap16()],
  ['other headers', LIST.replace('name,mac,ip,Rack Place', ' Host Name ,MAC-Adresse,IP_ADDRESS,RACK  PLACE')],
  ['a title', `MAC addresses, store 42\nOrder;202600001234\n,,,\n${LIST}`],
  ['an order number below its title', `MAC addresses\n202600001234\n${LIST}`],
  ['a date below its title', `MAC addresses,\n2026-03-01,Store 42\n${LIST}`],
  ['empty rows and comments', LIST.replaceAll('\n', '\n\n,,,\n# spare\n')],
  ['a repeated header', LIST.replace('node-2', 'name,mac,ip,Rack Place\nnode-2')],
  [
    'a repeated header and bare MACs',
    LIST.replace('node-2', 'name,mac,ip,Rack Place\nnode-2').replaceAll(':', ''),
  ],
  ['quotes and spaces', LIST.replace(/[^,\n]+/g, ' "$&" ')],
  ['trailing separators', LIST.replaceAll('\n', ',,\n')],
  ['a short row', LIST.replace(',,\n', '')],
  ['a prefix after the address', LIST.replace('.11', '.11/24')],
  ['placeholders and capitals', LIST.replace('node-2', 'NODE-2').replace(',,', ',N/A,')],
])('a list with %s', (_, text) => expect(read(text)).toEqual(MACHINES));

test.each([
  ['windows-1252', Buffer.from(LIST.replace('–', '\x96'), 'latin1'), 2],
  ['utf-16be', Buffer.from(LIST, 'utf16le').swap16(), 1],
])('a list in %s without a byte-order mark is refused until that is named', (encoding, bytes, line) => {
  expect(() => read(bytes)).toThrow(`list.csv:${line}: not valid UTF-8 text: save the file as UTF-8`);
  expect(readMachineList(bytes, 'list.csv', {}, encoding).machines).toEqual(MACHINES);
});

test.each([
  '525400ABCDEF',
  '5254.00ab.cdef',
  '52 54 00 AB CD EF',
  '="525400abcdef"',
  "'525400abcdef",
  '52–54–00–ab–cd–ef',
  `\u200E${B}\u00A0`,
])('the MAC %s', (mac) => expect(read(`name,mac\na,${mac}`)[0].macs).toEqual([B]));

test('MACs come from several columns and cells, but never from a BMC', () => {
  const header = 'name,NIC1 MAC,eth1MacAddress,BMC MAC,iDRACMac,IPMI IP,Pharmacy,Machine Type';
  expect(read(`${header}\na,"${A}\n${B}",${B} ${C},00:00:5e:00:53:01,x,192.0.2.9,yes,Mac mini`)).toEqual([
    {
      name: 'a',
      macs: [A, B, C],
      vars: {
        bmc_mac: '00:00:5e:00:53:01',
        idracmac: 'x',
        ipmi_ip: '192.0.2.9',
        pharmacy: 'yes',
        machine_type: 'Mac mini',
      },
    },
  ]);
});

test('without a name column, names come from the serial or else the MAC', () => {
  expect(read(`S/N;MAC\nCZ 12/3;${A}\n;${B}`)).toEqual([
    { name: 'node-cz-12-3', macs: [A], vars: { s_n: 'CZ 12/3' } },
    { name: 'node-525400abcdef', macs: [B] },
  ]);
  expect(read(`MAC list\nMAC\n001122334455`)).toEqual([
    { name: 'node-001122334455', macs: ['00:11:22:33:44:55'] },
  ]);
  expect(() => read(`serial,mac\n1.23E+15,${A}`)).toThrow(/:2: .* serial that a spreadsheet turned/);
});

test.each(['5.254E+11', '5,25400E+11', '1122334455', '525400123456.0', '525,400,123,456', '525400000000'])(
  '%s is a MAC that became a number',
  (mac) => expect(() => read(`name;mac\na;${mac}`)).toThrow(/^list.csv:2: .* turned into a number/),
);

test('every bad row is reported at once, by its line', () => {
  const rows = [
    `a,${A},192.0.2.1,"two\nlines"`,
    'b,52:54:00',
    `c d,${B}`,
    '',
    `a,${A},192.0.2.1`,
    'Total: 5',
    `,${C},1.2.3`,
    `e,${C},,x,y`,
  ];
  expect(() => read(['sep=,', 'name,mac,ip,note', ...rows].join('\n'))).toThrow(
    new Error(
      [
        '5: "52:54:00" is not a MAC address such as 52:54:00:12:34:56',
        '6: "c d" is not a host name: use up to 63 letters, digits, "-" and "."',
        '8: the name a is also on line 3',
        `8: the MAC ${A} is also on line 3`,
        '8: the address 192.0.2.1 is also on line 3',
        '9: the row has no MAC: add one, or remove the row',
        '10: the row has no name',
        '10: "1.2.3" is not an IPv4 address such as 192.0.2.11: correct it, or rename the column',
        '11: the row has more cells than the header: put a value that holds the separator in quotes',
      ]
        .map((error) => `list.csv:${error}`)
        .join('\n'),
    ),
  );
});

test.each([
  ['', /no header names a MAC column/],
  [`a,${A}`, /no header names a MAC column/],
  [`name,BMC MAC\na,${A}`, /no header names a MAC column/],
  ['name,mac\n', /:1: there is no machine/],
  [`name,mac\na,${A}\n"b,${B}\nc,${C}`, /:3: a quote is opened and never closed/],
  [`name,mac,Disk,disk\na,${A},sda,sdb`, /:2: two columns give disk a value/],
  ['PK\x03\x04', /save it as CSV/],
  ['\n'.repeat(20_001), /limit of 20000 lines/],
  [','.repeat(501), /limit of 500 columns/],
])('a file that is no list is refused (%#)', (text, error) => expect(() => read(text)).toThrow(error));

test.each(['#N/A', '#REF!', '#DIV/0!', '#NAME?'])(
  'a formula that gave %s is refused, and is no comment',
  (cell) => {
    expect(() => read(`mac,name\n${A},node-1\n${cell},node-2\n`)).toThrow('list.csv:3:');
  },
);

test('a damaged MAC above a second header is refused', () => {
  expect(() => read(`name,mac\nnode-1,5.254E+11\nName,MAC\nnode-2,${B}\n`)).toThrow('list.csv:2:');
});

test.each(['#T2', '# T2', '#2', '//T2'])('a row that begins with %s is skipped, and that is said', (tag) => {
  const { machines, notes } = readList(`tag,hostname,mac\nT1,a,${A}\n${tag},keep,${B}`);
  expect(machines.map(({ name }) => name)).toEqual(['a']);
  expect(notes).toEqual([
    'column "tag": vars.tag',
    'column "hostname": the name',
    'column "mac": a MAC',
    'list.csv:3: skipped: it is commented out',
  ]);
});

test('rows that are all numbered with # are machines', () => {
  expect(read(`#,name,mac\n#1,a,${A}\n#2,b,${B}`)).toHaveLength(2);
});

test.each([
  `Name,Device,MAC Address\neno1,srv,${A}\neno2,srv,${B}\niDRAC,srv,${C}`,
  `Name,Device,MAC Address,Management only\nEth1,srv,${A},True\nEth2,srv,${A},\nEth3,srv,${B},False\nbond0,srv,,False`,
  `MAC Address,Parent,Interface\n${A},srv,eth0\n${C},srv,iLO 5\n${B},srv,eth1`,
])('a list with a row for each NIC gives one machine, without its BMC (%#)', (text) => {
  expect(read(text)).toEqual([{ name: 'srv', macs: [A, B] }]);
  expect(readList(text).notes.join()).toContain('is a management port');
});

test('a column Device beside host names is a var, and a switch is no machine', () => {
  expect(read(`Type,Name,Device,MAC\nserver,a,/dev/sda,${A}\nswitch,tor,,${B}\ncabinet,r1,,`)).toEqual([
    { name: 'a', macs: [A], vars: { type: 'server', device: '/dev/sda' } },
  ]);
});

test("a column takes the PXE's own spelling of its var", () => {
  const spec = { vars: { rootPartition: 'sda1' }, files: { f: '{{ vars.dataDisk }}' } };
  const { machines, notes } = readList(`mac,rootPartition,Data Disk\n${A},sdb1,sdc`, spec);
  expect(machines[0].vars).toEqual({ rootPartition: 'sdb1', dataDisk: 'sdc' });
  expect(notes).toContain('column "Data Disk": vars.dataDisk');
});

test('a MAC that may have lost a digit is a warning', () => {
  expect(readList('mac\n52:54:00:12:34:5').warnings).toEqual([
    expect.stringMatching(/^list.csv:2: .*is one missing/),
  ]);
});

const WITH_BMC = `hostname,bmc_ip,bmc_username,bmc_password,mac,Root Password\na,192.0.2.9,admin,hunter2,${A},hunter3`;

test("passwords go into Secrets, and a BMC's columns make the machine's power", async () => {
  const site = await startSite();
  await site.apply(pxe({ machines: [] }));
  await site.ask().addMachines('workers', read(WITH_BMC));
  const { store } = site.site();
  expect(store.pxes.get('workers')!.spec.machines).toEqual([
    {
      name: 'a',
      macs: [A],
      vars: { bmc_ip: '192.0.2.9' },
      power: { address: 'redfish://192.0.2.9', secret: 'a-bmc' },
    },
  ]);
  expect(store.secrets.get('a-bmc')).toEqual({ username: 'admin', password: 'hunter2' });
  expect(store.secrets.get('a-secrets')).toEqual({ root_password: 'hunter3' });
  expect(JSON.stringify([site.ask().history('workers'), readList(WITH_BMC).notes])).not.toContain('hunter');
});

test('a password that a template reads stays a var, with a warning', () => {
  const { machines, warnings } = readList(WITH_BMC, { files: { f: '{{ vars.root_password }}' } });
  expect(machines[0].vars).toEqual({ bmc_ip: '192.0.2.9', root_password: 'hunter3' });
  expect(warnings).toEqual([expect.stringContaining('root_password stays a var')]);
});

test('a column of roles sets them where the PXE installs k3s, and is a var elsewhere', () => {
  const k3s = { binary: { path: 'k3s' } };
  const list = (...roles) =>
    ['name,mac,Role', ...roles.map((role, n) => `n${n},${A.slice(0, -1)}${n},${role}`)].join('\n');
  const { machines, notes } = readList(list('Server', 'worker', ''), { k3s });
  expect(machines.map(({ role, vars }) => role ?? vars)).toEqual(['server', 'agent', undefined]);
  expect(notes).toContain('k3s servers, which get the server token: n0');
  expect(read(list('Server'))[0]).toEqual({
    name: 'n0',
    macs: [expect.any(String)],
    vars: { role: 'Server' },
  });
  expect(readList(list('Till'), { k3s }).machines[0].vars).toEqual({ role: 'Till' });
  expect(() => readList(list('server', 'sever'), { k3s })).toThrow('list.csv:3: "sever" is not a k3s role');
  expect(() => readList(list(...Array(8).fill('Server')), { k3s })).toThrow('the limit is 7');
});
