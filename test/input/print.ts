import { readDocuments } from '../../agent/input/files.ts';

console.log(JSON.stringify(await readDocuments(process.argv[2])));
